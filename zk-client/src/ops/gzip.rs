//! Node data as plain gzip with no marker, which is what Curator writes and reads.

use std::io::{self, Read, Write};

use bytes::Bytes;
use flate2::Compression;
use flate2::bufread::MultiGzDecoder;
use flate2::write::GzEncoder;

use crate::{CreateBuilder, ErrorKind, NodeData, Op, ReadBuilder, SetDataBuilder, Watch};

const DEFAULT_LIMIT: usize = 64 << 20;

/// Equal data gives equal bytes, which idempotent writes rely on.
fn compress(data: &[u8]) -> io::Result<Bytes> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(data)?;
    encoder.finish().map(Bytes::from)
}

/// An empty node, such as a parent that was made on the way, stays empty.
pub(super) fn decompress(data: Bytes, limit: usize) -> Result<Bytes, ErrorKind> {
    if data.is_empty() {
        return Ok(Bytes::new());
    }
    let mut inflated = Vec::new();
    let problem = match MultiGzDecoder::new(&data[..])
        .take((limit as u64).saturating_add(1))
        .read_to_end(&mut inflated)
    {
        Ok(size) if size <= limit => return Ok(inflated.into()),
        Ok(_) => format!("the data inflates to more than the limit of {limit} bytes"),
        Err(cause) => format!("the data is not gzip, or is damaged: {cause}"),
    };
    Err(ErrorKind::InvalidData(problem))
}

impl CreateBuilder {
    /// Stores the data as gzip. The request size limit applies to the compressed size.
    pub fn compressed(mut self) -> Self {
        self.encoding.0 = Some(compress);
        self
    }
}

impl SetDataBuilder {
    /// Stores the data as gzip. The request size limit applies to the compressed size.
    pub fn compressed(mut self) -> Self {
        self.encoding.0 = Some(compress);
        self
    }
}

impl Op {
    /// For a create or a write of data: stores the data as gzip.
    pub fn compressed(mut self) -> Self {
        self.encoding.0 = Some(compress);
        self
    }
}

macro_rules! decompressing_reads {
    ($($result:ty),+) => {$(
        impl ReadBuilder<$result> {
            /// Inflates gzip data to at most 64 MiB. More than that, or data that is neither gzip nor empty, is
            /// [`InvalidData`](ErrorKind::InvalidData). The stat still tells the stored size.
            pub fn decompressed(self) -> Self {
                self.decompressed_up_to(DEFAULT_LIMIT)
            }

            /// As [`decompressed`](Self::decompressed), with your own limit in bytes.
            pub fn decompressed_up_to(mut self, limit: usize) -> Self {
                self.client = self.client.derive(|view| view.inflate_up_to = Some(limit));
                self
            }
        }
    )+};
}

decompressing_reads!(NodeData, (NodeData, Watch));

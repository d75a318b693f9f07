//! What goes into nodes and comes out of them.

use bytes::Bytes;
use zk_proto::Stat;

/// A node's data with its metadata.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct NodeData {
    /// The data; empty where the node holds null.
    pub data: Bytes,
    /// The metadata.
    pub stat: Stat,
}

/// A node that was created.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Created {
    /// Its path, with any sequence number and protection prefix, without chroot and namespace.
    pub path: String,
    /// Its metadata.
    pub stat: Stat,
}

/// A node's children with its metadata.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Children {
    /// The children's names, in no set order.
    pub names: Vec<String>,
    /// The parent's metadata.
    pub stat: Stat,
}

/// Text or bytes to store in a node. Owned values are moved, borrowed ones copied.
pub trait IntoData {
    /// The bytes to store.
    fn into_data(self) -> Bytes;
}

impl<T: AsRef<[u8]> + ?Sized> IntoData for &T {
    fn into_data(self) -> Bytes {
        Bytes::copy_from_slice(self.as_ref())
    }
}

impl<const N: usize> IntoData for [u8; N] {
    fn into_data(self) -> Bytes {
        Bytes::copy_from_slice(&self)
    }
}

macro_rules! moved_into_data {
    ($($type:ty),+) => {$(
        impl IntoData for $type {
            fn into_data(self) -> Bytes {
                self.into()
            }
        }
    )+};
}

moved_into_data!(Bytes, bytes::BytesMut, String, Vec<u8>, Box<[u8]>);

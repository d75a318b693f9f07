//! A whole subtree, checked and in tree order. Paths and ACLs are in memory, and large data is in a temporary file.

use std::cell::RefCell;
use std::collections::HashSet;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::rc::Rc;

use tempfile::SpooledTempFile;
use zk_client::{Acl, path};

use super::record::{Record, tree_order};
use crate::failure::{Failure, Outcome};

/// Beyond this much, the data moves to a temporary file that has no name.
const MAX_DATA_IN_MEMORY: usize = 32 << 20;

pub(super) struct Entry {
    pub(super) path: String,
    pub(super) acl: Rc<[Acl]>,
    pub(super) size: usize,
    /// The position of its parent among the entries. The top node is its own parent.
    pub(super) parent: usize,
    offset: u64,
    /// The line of the export that it came from, for errors.
    line: usize,
}

pub(super) struct Archive {
    /// The first is the top node.
    pub(super) entries: Vec<Entry>,
    data: RefCell<SpooledTempFile>,
}

pub(super) struct Builder {
    entries: Vec<Entry>,
    /// Most nodes have one of a few ACLs, which they share.
    acls: HashSet<Rc<[Acl]>>,
    data: SpooledTempFile,
    data_size: u64,
}

fn in_temporary_file(cause: io::Error) -> Failure {
    Failure::failed(format!("cannot use a temporary file in {:?}: {cause}", std::env::temp_dir()))
}

impl Builder {
    pub(super) fn new() -> Self {
        Self {
            entries: Vec::new(),
            acls: HashSet::new(),
            data: SpooledTempFile::new(MAX_DATA_IN_MEMORY),
            data_size: 0,
        }
    }

    pub(super) fn add(&mut self, Record { path, acl, data }: Record, line: usize) -> Outcome {
        let acl = match self.acls.get(&acl[..]) {
            Some(known) => known.clone(),
            None => {
                let new = Rc::<[Acl]>::from(acl);
                self.acls.insert(new.clone());
                new
            }
        };
        self.data.write_all(&data).map_err(in_temporary_file)?;
        self.entries.push(Entry { path, acl, size: data.len(), parent: 0, offset: self.data_size, line });
        self.data_size += data.len() as u64;
        Ok(())
    }

    /// Sorts the nodes, and fails unless they form one tree.
    pub(super) fn finish(self) -> Outcome<Archive> {
        let mut entries = self.entries;
        entries.sort_by(|left, right| tree_order(&left.path, &right.path));
        if entries.first().is_none_or(|top| top.path != "/") {
            return Err(Failure::failed(r#"the top node, with the path "/", is missing"#));
        }
        // The positions of the previous entry and its ancestors.
        let mut lineage = vec![0];
        for position in 1..entries.len() {
            let Entry { path, line, .. } = &entries[position];
            let previous = &entries[position - 1];
            if previous.path == *path {
                return Err(
                    Failure::failed(format!("{path:?} is also on line {}", previous.line)).at_line(*line)
                );
            }
            let parent = path::split(path).0;
            let Some(depth) = lineage.iter().rposition(|ancestor| entries[*ancestor].path == parent) else {
                return Err(Failure::failed(format!("the parent of {path:?} is missing")).at_line(*line));
            };
            entries[position].parent = lineage[depth];
            lineage.truncate(depth + 1);
            lineage.push(position);
        }
        Ok(Archive { entries, data: RefCell::new(self.data) })
    }
}

impl Archive {
    pub(super) fn data(&self, entry: &Entry) -> Outcome<Vec<u8>> {
        let mut file = self.data.borrow_mut();
        let mut data = vec![0; entry.size];
        file.seek(SeekFrom::Start(entry.offset))
            .and_then(|_| file.read_exact(&mut data))
            .map_err(in_temporary_file)?;
        Ok(data)
    }
}

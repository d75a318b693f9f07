//! The entries of `multi` and `multiRead`.

use bytes::Bytes;

use crate::jute::{DecodeError, Reader, Record, Sink, write_all};
use crate::{CreateRequest, ErrorCode, OpCode, Stat};

/// One entry of a `multi` (the writes and `Check`) or of a `multiRead` (the two reads).
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum MultiOp {
    /// Creates a node.
    Create(CreateRequest),
    /// Deletes a node.
    Delete {
        /// The node.
        path: String,
        /// The version that it must have.
        version: i32,
    },
    /// Writes a node's data.
    SetData {
        /// The node.
        path: String,
        /// The new data.
        data: Option<Bytes>,
        /// The version that it must have.
        version: i32,
    },
    /// Fails the multi unless the node exists at this version.
    Check {
        /// The node.
        path: String,
        /// The version that it must have.
        version: i32,
    },
    /// Reads a node's data. Servers discard the watch flag here, so there is none.
    GetData {
        /// The node.
        path: String,
    },
    /// Lists a node's children. Servers discard the watch flag here, so there is none.
    GetChildren {
        /// The node.
        path: String,
    },
}

/// One entry of the reply to a `multi` or `multiRead`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum MultiResult {
    /// The created path, and its stat where the server sends one.
    Created(String, Option<Stat>),
    /// A delete succeeded.
    Deleted,
    /// The stat after a write.
    DataSet(Stat),
    /// A check passed.
    Checked,
    /// A node's data.
    Data(Option<Bytes>, Stat),
    /// A node's children.
    Children(Vec<String>),
    /// An error. In a failed `multi` every entry is one: `None` before the culprit, and
    /// [`ErrorCode::RuntimeInconsistency`] after it.
    Failed(Option<ErrorCode>),
}

impl MultiOp {
    /// The entry's opcode.
    pub fn opcode(&self) -> OpCode {
        match self {
            Self::Create(create) => create.kind.opcode(),
            Self::Delete { .. } => OpCode::Delete,
            Self::SetData { .. } => OpCode::SetData,
            Self::Check { .. } => OpCode::Check,
            Self::GetData { .. } => OpCode::GetData,
            Self::GetChildren { .. } => OpCode::GetChildren,
        }
    }

    /// The node that the entry is about.
    pub fn path(&self) -> &str {
        match self {
            Self::Create(CreateRequest { path, .. })
            | Self::Delete { path, .. }
            | Self::SetData { path, .. }
            | Self::Check { path, .. }
            | Self::GetData { path }
            | Self::GetChildren { path } => path,
        }
    }
}

/// What the two directions have in common: a header before each body, and an end marker.
pub(crate) trait Entry: Sized {
    fn write(&self, out: &mut impl Sink);
    fn read(opcode: OpCode, error: i32, input: &mut Reader) -> Result<Self, DecodeError>;
}

fn write_header(opcode: OpCode, error: i32, out: &mut impl Sink) {
    write_all!(out; &opcode, &false, &error);
}

fn misplaced(opcode: i32) -> DecodeError {
    DecodeError::Value { field: "multi entry", value: opcode }
}

pub(crate) fn write_entries<T: Entry>(entries: &[T], out: &mut impl Sink) {
    entries.iter().for_each(|entry| entry.write(out));
    write_all!(out; &-1_i32, &true, &-1_i32);
}

pub(crate) fn read_entries<T: Entry>(input: &mut Reader) -> Result<Vec<T>, DecodeError> {
    let mut entries = Vec::new();
    loop {
        let (opcode, done, error) = (i32::read(input)?, bool::read(input)?, i32::read(input)?);
        if done {
            return Ok(entries);
        }
        entries.push(T::read(OpCode::from_code(opcode).ok_or(misplaced(opcode))?, error, input)?);
    }
}

impl Entry for MultiOp {
    fn write(&self, out: &mut impl Sink) {
        write_header(self.opcode(), -1, out);
        match self {
            Self::Create(create) => create.write(out),
            Self::Delete { path, version } | Self::Check { path, version } => write_all!(out; path, version),
            Self::SetData { path, data, version } => write_all!(out; path, data, version),
            Self::GetData { path } | Self::GetChildren { path } => write_all!(out; path, &false),
        }
    }

    fn read(opcode: OpCode, _error: i32, input: &mut Reader) -> Result<Self, DecodeError> {
        Ok(match opcode {
            OpCode::Create | OpCode::Create2 | OpCode::CreateContainer | OpCode::CreateTtl => {
                Self::Create(CreateRequest::read(opcode, input)?)
            }
            OpCode::Delete => Self::Delete { path: input.read()?, version: input.read()? },
            OpCode::SetData => {
                Self::SetData { path: input.read()?, data: input.read()?, version: input.read()? }
            }
            OpCode::Check => Self::Check { path: input.read()?, version: input.read()? },
            OpCode::GetData | OpCode::GetChildren => {
                let (path, _watch) = (input.read()?, bool::read(input)?);
                if opcode == OpCode::GetData { Self::GetData { path } } else { Self::GetChildren { path } }
            }
            other => return Err(misplaced(other.code())),
        })
    }
}

impl Entry for MultiResult {
    fn write(&self, out: &mut impl Sink) {
        let (opcode, error) = match self {
            Self::Created(_, None) => (OpCode::Create, 0),
            Self::Created(_, Some(_)) => (OpCode::Create2, 0),
            Self::Deleted => (OpCode::Delete, 0),
            Self::DataSet(_) => (OpCode::SetData, 0),
            Self::Checked => (OpCode::Check, 0),
            Self::Data(..) => (OpCode::GetData, 0),
            Self::Children(_) => (OpCode::GetChildren, 0),
            Self::Failed(error) => (OpCode::Error, error.map_or(0, ErrorCode::code)),
        };
        write_header(opcode, error, out);
        match self {
            Self::Created(path, None) => path.write(out),
            Self::Created(path, Some(stat)) => write_all!(out; path, stat),
            Self::Deleted | Self::Checked => {}
            Self::DataSet(stat) => stat.write(out),
            Self::Data(data, stat) => write_all!(out; data, stat),
            Self::Children(names) => names.write(out),
            Self::Failed(error) => error.write(out),
        }
    }

    fn read(opcode: OpCode, error: i32, input: &mut Reader) -> Result<Self, DecodeError> {
        Ok(match opcode {
            // ClickHouse Keeper leaves a failed read its opcode, puts the error in the header, and sends no body.
            OpCode::GetData | OpCode::GetChildren if error != 0 => Self::Failed(ErrorCode::from_code(error)),
            OpCode::Create => Self::Created(input.read()?, None),
            OpCode::Create2 => Self::Created(input.read()?, Some(input.read()?)),
            OpCode::Delete => Self::Deleted,
            OpCode::SetData => Self::DataSet(input.read()?),
            OpCode::Check => Self::Checked,
            OpCode::GetData => Self::Data(input.read()?, input.read()?),
            OpCode::GetChildren => Self::Children(input.read()?),
            OpCode::Error => Self::Failed(input.read()?),
            other => return Err(misplaced(other.code())),
        })
    }
}

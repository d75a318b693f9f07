//! Opcodes and error codes.

use std::fmt;

use crate::jute::wire_enum;

wire_enum! {
    /// The kind of a request.
    OpCode, "opcode" {
        /// Creates a node and returns its path.
        Create = 1,
        /// Deletes a node.
        Delete = 2,
        /// Reads a node's stat.
        Exists = 3,
        /// Reads a node's data.
        GetData = 4,
        /// Writes a node's data.
        SetData = 5,
        /// Reads a node's ACL.
        GetAcl = 6,
        /// Writes a node's ACL.
        SetAcl = 7,
        /// Lists a node's children.
        GetChildren = 8,
        /// Waits for the server to catch up with its leader.
        Sync = 9,
        /// Keeps the session alive.
        Ping = 11,
        /// Lists a node's children, with its stat.
        GetChildren2 = 12,
        /// Checks a version; valid only inside a multi.
        Check = 13,
        /// Applies several writes, all or none.
        Multi = 14,
        /// Creates a node and returns its path and stat.
        Create2 = 15,
        /// Changes the ensemble's members.
        Reconfig = 16,
        /// Asks whether a watch is set.
        CheckWatches = 17,
        /// Removes watches.
        RemoveWatches = 18,
        /// Creates a container node.
        CreateContainer = 19,
        /// The server's own removal of an empty container.
        DeleteContainer = 20,
        /// Creates a node with a time to live.
        CreateTtl = 21,
        /// Runs several reads that fail one by one.
        MultiRead = 22,
        /// Adds credentials to the connection.
        Auth = 100,
        /// Restores one-shot watches.
        SetWatches = 101,
        /// One step of a SASL exchange.
        Sasl = 102,
        /// Lists the session's ephemeral nodes.
        GetEphemerals = 103,
        /// Counts a node's descendants.
        GetAllChildrenNumber = 104,
        /// Restores watches, persistent ones included.
        SetWatches2 = 105,
        /// Sets a persistent watch.
        AddWatch = 106,
        /// Lists the connection's identities.
        WhoAmI = 107,
        /// Marks a failed entry in a multi reply.
        Error = -1,
        /// The server's own opening of a session.
        CreateSession = -10,
        /// Ends the session.
        CloseSession = -11,
    }
}

macro_rules! error_codes {
    ($($variant:ident = $code:literal, $meaning:literal;)+) => {
        /// Why a request failed. Success, which is 0 on the wire, is the absence of a code.
        #[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum ErrorCode {
            $(#[doc = concat!("Code ", $code, ": ", $meaning, ".")] $variant,)+
            /// A code that this crate does not know.
            Other(i32),
        }

        impl ErrorCode {
            /// Every known code.
            pub const ALL: &[Self] = &[$(Self::$variant),+];

            /// The number on the wire.
            pub const fn code(self) -> i32 {
                match self {
                    $(Self::$variant => $code,)+
                    Self::Other(code) => code,
                }
            }

            /// The error with this number; `None` for 0.
            pub const fn from_code(code: i32) -> Option<Self> {
                match code {
                    0 => None,
                    $($code => Some(Self::$variant),)+
                    other => Some(Self::Other(other)),
                }
            }
        }

        impl fmt::Display for ErrorCode {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                match self {
                    $(Self::$variant => f.write_str(concat!($meaning, " (", stringify!($variant), ")")),)+
                    Self::Other(code) => write!(f, "the server answered with unknown error {code}"),
                }
            }
        }
    };
}

error_codes! {
    SystemError = -1, "the server had a system error";
    RuntimeInconsistency = -2, "an earlier operation of the transaction failed";
    DataInconsistency = -3, "the server found inconsistent data";
    ConnectionLoss = -4, "the connection was lost";
    MarshallingError = -5, "the server could not process the request";
    Unimplemented = -6, "the server does not support this operation, or has it turned off";
    OperationTimeout = -7, "the operation timed out";
    BadArguments = -8, "the server rejected the arguments";
    UnknownSession = -12, "the server does not know the session";
    NewConfigNoQuorum = -13, "the new ensemble has no quorum";
    ReconfigInProgress = -14, "another reconfiguration is in progress";
    ApiError = -100, "the request misused the API";
    NoNode = -101, "the node or its parent does not exist";
    NoAuth = -102, "the ACL does not permit this";
    BadVersion = -103, "the node has another version";
    NoChildrenForEphemerals = -108, "an ephemeral node cannot have children";
    NodeExists = -110, "the node already exists";
    NotEmpty = -111, "the node has children";
    SessionExpired = -112, "the session has expired";
    InvalidCallback = -113, "the callback is invalid";
    InvalidAcl = -114, "the ACL is invalid";
    AuthFailed = -115, "authentication failed";
    SessionMoved = -118, "the session moved to another server";
    NotReadOnly = -119, "the server is read-only";
    EphemeralOnLocalSession = -120, "a local session cannot create ephemeral nodes";
    NoWatcher = -121, "no such watch is set";
    RequestTimeout = -122, "the request timed out";
    ReconfigDisabled = -123, "reconfiguration is turned off";
    SessionClosedRequireSaslAuth = -124, "the server requires authentication";
    QuotaExceeded = -125, "the quota is used up";
    Throttled = -127, "the server is overloaded and did not run the request";
}

impl std::error::Error for ErrorCode {}

impl crate::Record for Option<ErrorCode> {
    fn write(&self, out: &mut impl crate::Sink) {
        self.map_or(0, ErrorCode::code).write(out);
    }

    fn read(input: &mut crate::Reader) -> Result<Self, crate::DecodeError> {
        input.read().map(ErrorCode::from_code)
    }
}

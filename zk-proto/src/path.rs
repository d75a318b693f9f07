//! Node paths: ZooKeeper's rules for them, and ways to take them apart and build them.

use std::borrow::Borrow;
use std::fmt;
use std::ops::Deref;
use std::str::FromStr;

/// Why text is not a path, or not a node's name. Positions count characters from 1.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum PathError {
    /// There is no text.
    #[error("the path or name is empty; the root is \"/\"")]
    Empty,
    /// The first character is not a slash.
    #[error("a path must start with '/'; put one in front")]
    Relative,
    /// The last character is a slash.
    #[error("a path must not end with '/'; remove it")]
    TrailingSlash,
    /// Two slashes stand side by side.
    #[error("doubled '/' at character {0}; remove one")]
    EmptySegment(usize),
    /// A segment is `.` or `..`.
    #[error("'.' or '..' at character {0}; ZooKeeper has no relative paths, so write the path in full")]
    DotSegment(usize),
    /// ZooKeeper bans this character: controls, private use, and everything from U+FFF0 up, emoji included.
    #[error("ZooKeeper does not allow U+{:04X} in a path (character {position})", u32::from(*character))]
    Character {
        /// The character.
        character: char,
        /// Where it is.
        position: usize,
    },
    /// A single name holds a slash.
    #[error("a node's name must not contain '/' (character {0})")]
    SlashInName(usize),
}

fn is_banned(character: char) -> bool {
    matches!(character, '\0'..='\u{1f}' | '\u{7f}'..='\u{9f}' | '\u{e000}'..='\u{f8ff}' | '\u{fff0}'..)
}

/// Checks `text[start..end]`, which holds no slash.
fn check_segment(text: &str, start: usize, end: usize, counter_follows: bool) -> Result<(), PathError> {
    let position = |offset: usize| text[..start + offset].chars().count() + 1;
    match &text[start..end] {
        "" | "." | ".." if counter_follows => Ok(()),
        "" if end == text.len() => Err(PathError::TrailingSlash),
        "" => Err(PathError::EmptySegment(position(0))),
        "." | ".." => Err(PathError::DotSegment(position(0))),
        segment => match segment.char_indices().find(|(_, character)| is_banned(*character)) {
            Some((offset, character)) => Err(PathError::Character { character, position: position(offset) }),
            None => Ok(()),
        },
    }
}

fn check(path: &str, sequential: bool) -> Result<(), PathError> {
    let segments = match path.strip_prefix('/') {
        Some("") => return Ok(()),
        Some(segments) => segments,
        None if path.is_empty() => return Err(PathError::Empty),
        None => return Err(PathError::Relative),
    };
    let mut start = 1;
    for segment in segments.as_bytes().split(|byte| *byte == b'/') {
        let end = start + segment.len();
        check_segment(path, start, end, sequential && end == path.len())?;
        start = end + 1;
    }
    Ok(())
}

/// Checks a node's path.
pub fn validate(path: &str) -> Result<(), PathError> {
    check(path, false)
}

/// Checks the text that a sequential create appends its counter to; it may end with a slash.
pub fn validate_sequential(prefix: &str) -> Result<(), PathError> {
    check(prefix, true)
}

/// Checks one segment of a path.
pub fn validate_name(name: &str) -> Result<(), PathError> {
    match name.chars().position(|character| character == '/') {
        Some(index) => Err(PathError::SlashInName(index + 1)),
        None if name.is_empty() => Err(PathError::Empty),
        None => check_segment(name, 0, name.len(), false),
    }
}

/// Splits at the last slash, into the parent's path and the name. The root gives `("/", "")`.
pub fn split(path: &str) -> (&str, &str) {
    match path.rsplit_once('/') {
        Some(("", name)) => ("/", name),
        Some(parts) => parts,
        None => ("/", path),
    }
}

/// The path of the parent; `None` for the root.
pub fn parent(path: &str) -> Option<&str> {
    (path != "/").then(|| split(path).0)
}

/// The parent, its parent and so on, ending with the root.
pub fn ancestors(path: &str) -> impl Iterator<Item = &str> {
    std::iter::successors(parent(path), |path| parent(path))
}

/// The path of a child, unchecked: for names that a server gave. [`ZkPath::join`] checks.
pub fn child(parent: &str, name: &str) -> String {
    [parent.strip_suffix('/').unwrap_or(parent), "/", name].concat()
}

/// `path` as seen from `root`, cut on a whole segment; `None` if it is not `root` or below it.
pub fn relative_to<'a>(path: &'a str, root: &str) -> Option<&'a str> {
    match path.strip_prefix(root.strip_suffix('/').unwrap_or(root))? {
        "" => Some("/"),
        rest => rest.starts_with('/').then_some(rest),
    }
}

/// A path that is known to be valid. It dereferences to `str`.
///
/// ```
/// use zk_proto::ZkPath;
///
/// let locks = ZkPath::new("/locks")?;
/// assert_eq!(locks.join("invoice-42")?.as_str(), "/locks/invoice-42");
/// assert!(locks.join("../other").is_err());
/// # Ok::<(), zk_proto::PathError>(())
/// ```
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ZkPath(String);

impl ZkPath {
    /// Checks `path`.
    pub fn new(path: impl Into<String>) -> Result<Self, PathError> {
        let path = path.into();
        validate(&path).map(|()| Self(path))
    }

    /// The path `/`.
    pub fn root() -> Self {
        Self("/".to_owned())
    }

    /// The path of a direct child. A name from outside cannot lead anywhere else.
    pub fn join(&self, name: impl AsRef<str>) -> Result<Self, PathError> {
        validate_name(name.as_ref()).map(|()| Self(child(self, name.as_ref())))
    }

    /// The path of the parent; `None` for the root.
    pub fn parent(&self) -> Option<Self> {
        parent(self).map(|parent| Self(parent.to_owned()))
    }

    /// The last segment; empty for the root.
    pub fn name(&self) -> &str {
        split(self).1
    }

    /// The path as text.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl Deref for ZkPath {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl AsRef<str> for ZkPath {
    fn as_ref(&self) -> &str {
        self
    }
}

impl Borrow<str> for ZkPath {
    fn borrow(&self) -> &str {
        self
    }
}

impl fmt::Display for ZkPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl FromStr for ZkPath {
    type Err = PathError;

    fn from_str(path: &str) -> Result<Self, PathError> {
        Self::new(path)
    }
}

impl From<ZkPath> for String {
    fn from(path: ZkPath) -> Self {
        path.0
    }
}

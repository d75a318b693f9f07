//! What a failed attempt at binding has shown about the target type.
//!
//! Serde asks for a map's key before it tells the type of the value, and whether an `Option` is `Some` before it
//! tells what is inside. So binding takes the simplest reading first. If that does not fit, it notes a hint for
//! the type and starts again.

use std::cell::RefCell;
use std::collections::BTreeSet;

/// A fact about one type, which is known by the name of its serde visitor.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Hint {
    /// The map's values are tables or lists, so only the first part of a dotted key is the map's key.
    ValuesNest(&'static str),
    /// The map is a struct with a flattened field.
    KeysAreFields(&'static str),
    /// The type in the `Option` has no value for empty text, so empty text is `None`.
    EmptyIsNone(&'static str),
}

#[derive(Default)]
pub(super) struct Hints(RefCell<BTreeSet<Hint>>);

impl Hints {
    pub(super) fn add(&self, hint: Hint) {
        self.0.borrow_mut().insert(hint);
    }

    pub(super) fn has(&self, hint: Hint) -> bool {
        self.0.borrow().contains(&hint)
    }

    pub(super) fn len(&self) -> usize {
        self.0.borrow().len()
    }
}

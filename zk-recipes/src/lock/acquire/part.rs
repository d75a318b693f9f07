//! One thing that a lock takes. Every lock but the multi-lock has one.

use std::sync::Arc;

use super::permits::Permits;
use super::place::Place;
use super::round::{Round, Step};
use crate::lock::queue::{Contender, Directory};

#[derive(Debug, Clone)]
pub(crate) enum Part {
    Place(Place),
    Permits(Permits),
}

impl Part {
    /// The directory at the path that the user gave.
    pub(crate) fn home(&self) -> &Arc<Directory> {
        match self {
            Self::Place(place) => &place.directory,
            Self::Permits(permits) => &permits.layout.home,
        }
    }

    pub(crate) fn is_exclusive(&self) -> bool {
        match self {
            Self::Place(place) => place.role.is_exclusive(),
            Self::Permits(permits) => permits.is_exclusive,
        }
    }

    /// Returns the nodes that hold this part.
    pub(super) async fn take(&self, round: &Round<'_>) -> Step<Vec<Contender>> {
        match self {
            Self::Place(place) => Ok(vec![place.take(round).await?]),
            Self::Permits(permits) => Box::pin(permits.take(round)).await,
        }
    }
}

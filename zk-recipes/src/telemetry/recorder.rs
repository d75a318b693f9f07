//! The calls to the `metrics` crate. Without the feature `metrics` they do nothing.

#[cfg(not(feature = "metrics"))]
pub(crate) use off::*;
#[cfg(feature = "metrics")]
pub(crate) use on::*;

/// A series' one label, if it has one: the name and the value.
type Label = Option<(&'static str, &'static str)>;

#[cfg(feature = "metrics")]
mod on {
    use std::time::Duration;

    use metrics::{Gauge, counter, gauge, histogram};

    use super::Label;

    /// Adds one to a gauge until it is dropped.
    #[derive(Debug)]
    #[must_use = "the gauge falls again when this is dropped"]
    pub(crate) struct Counted(Gauge);

    impl Counted {
        pub(in crate::telemetry) fn new(name: &'static str, label: Label) -> Self {
            let gauge = gauge!(name, label.as_slice());
            gauge.increment(1);
            Self(gauge)
        }
    }

    impl Drop for Counted {
        fn drop(&mut self) {
            self.0.decrement(1);
        }
    }

    pub(crate) fn count(name: &'static str, label: Label, amount: u64) {
        counter!(name, label.as_slice()).increment(amount);
    }

    pub(crate) fn observe(name: &'static str, label: Label, duration: Duration) {
        histogram!(name, label.as_slice()).record(duration);
    }
}

#[cfg(not(feature = "metrics"))]
mod off {
    use std::time::Duration;

    use super::Label;

    #[derive(Debug)]
    #[must_use = "the gauge falls again when this is dropped"]
    pub(crate) struct Counted(());

    impl Counted {
        pub(in crate::telemetry) fn new(_: &'static str, _: Label) -> Self {
            Self(())
        }
    }

    pub(crate) fn count(_: &'static str, _: Label, _: u64) {}

    pub(crate) fn observe(_: &'static str, _: Label, _: Duration) {}
}

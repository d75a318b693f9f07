//! The progress bar of a command that takes long.

use std::io::{self, IsTerminal};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use tokio::task::JoinHandle;

/// A command that ends sooner shows no bar.
const DELAY: Duration = Duration::from_secs(1);
const REDRAW_INTERVAL: Duration = Duration::from_millis(200);

/// A bar on standard error, if that is a terminal. Dropping it clears the bar.
pub(crate) struct Progress {
    bar: ProgressBar,
    drawing: Option<JoinHandle<()>>,
}

/// Moves a bar, from any task.
pub(crate) struct Counter(ProgressBar);

impl Progress {
    pub(crate) fn start(activity: &'static str) -> Self {
        Self::with_template(activity, "{msg} {bar:25} {human_pos} of {human_len} nodes, {percent}%")
    }

    pub(crate) fn start_without_total(activity: &'static str) -> Self {
        Self::with_template(activity, "{msg} {spinner} {human_pos} nodes")
    }

    fn with_template(activity: &'static str, template: &str) -> Self {
        let style = ProgressStyle::with_template(template);
        let bar = ProgressBar::with_draw_target(None, ProgressDrawTarget::hidden())
            .with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()))
            .with_message(activity);
        let drawn = bar.clone();
        let draw = async move {
            tokio::time::sleep(DELAY).await;
            drawn.set_draw_target(ProgressDrawTarget::stderr());
            loop {
                drawn.tick();
                tokio::time::sleep(REDRAW_INTERVAL).await;
            }
        };
        Self { bar, drawing: io::stderr().is_terminal().then(|| tokio::spawn(draw)) }
    }

    pub(crate) fn counter(&self) -> Counter {
        Counter(self.bar.clone())
    }

    /// Takes the bar off the screen while `print` runs.
    pub(crate) fn hidden_during<T>(&self, print: impl FnOnce() -> T) -> T {
        self.bar.suspend(print)
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if let Some(drawing) = &self.drawing {
            drawing.abort();
        }
        self.bar.finish_and_clear();
    }
}

impl Counter {
    pub(crate) fn set(&self, done: usize, total: usize) {
        self.0.update(|state| {
            state.set_len(total as u64);
            state.set_pos(done as u64);
        });
    }
}

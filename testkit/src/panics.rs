//! Panics of background tasks, which tokio would swallow.

use std::cell::Cell;
use std::panic;
use std::sync::Once;

thread_local! {
    static PANICS: Cell<usize> = const { Cell::new(0) };
}

/// How often this thread has panicked since the first call. A current-thread runtime's tasks all count.
pub fn panics_so_far() -> usize {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let report = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            PANICS.set(PANICS.get() + 1);
            report(panic);
        }));
    });
    PANICS.get()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_panic_in_a_task_is_counted() {
        let before = panics_so_far();
        assert!(tokio::spawn(async { panic!("on purpose") }).await.is_err());
        assert_eq!(panics_so_far(), before + 1);
    }
}

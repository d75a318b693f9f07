//! A holder loses its lock with a write still on its way, and the store turns that write away by its token.

use examples::{Ensemble, Outcome};
use zk_recipes::{FencingToken, InterProcessMutex};

/// Stands for a database row with a column for the token.
#[derive(Default)]
struct Store {
    highest_token: FencingToken,
    value: &'static str,
}

impl Store {
    fn write(&mut self, token: FencingToken, value: &'static str) -> bool {
        let is_accepted = token >= self.highest_token;
        if is_accepted {
            *self = Self { highest_token: token, value };
        }
        println!(
            "store: {value:?} with token {token} is {}",
            if is_accepted { "accepted" } else { "refused" }
        );
        is_accepted
    }
}

#[tokio::main]
async fn main() -> Outcome {
    let ensemble = Ensemble::start().await?;
    let (slow, other) = (ensemble.client().await?, ensemble.client().await?);
    let path = format!("/invoice-{}", slow.unique_id());
    let mut store = Store::default();

    let stale = InterProcessMutex::new(&slow, &path)?.acquire().await?;
    let delayed_write = stale.fencing_token();

    // An operator takes the lock from a holder that seems stuck. An expired session would do the same.
    other.delete().for_path(stale.node_path()).await?;
    let fresh = InterProcessMutex::new(&other, &path)?.acquire().await?;
    store.write(fresh.fencing_token(), "from the new holder");

    // No check by the sender can stop a write that has already left. The token can.
    let was_accepted = store.write(delayed_write, "from the old holder");
    println!("the old holder learns that it lost the lock: {}", stale.lost().await);

    fresh.release().await?;
    other.delete().quietly().for_path(&path).await?;
    tokio::join!(slow.close(), other.close());
    println!("the store holds {:?}", store.value);
    if was_accepted { Err("a stale write got through".into()) } else { Ok(()) }
}

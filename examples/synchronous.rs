//! A program with plain threads and no async runtime: four workers take turns under a lock, and follow a config.
//! All that it needs is a `block_on`.

use std::thread;

use examples::{Ensemble, Outcome, read_number};
use futures::executor::block_on;
use zk_client::Client;
use zk_recipes::format::Json;
use zk_recipes::{Config, InterProcessMutex};

const TOTAL: &str = "/synchronous/total";
const STEP: &str = "/synchronous/step";
const WORKERS: i64 = 4;

fn add_step(client: &Client, step: &Config<i64>) -> Outcome {
    let guard = block_on(InterProcessMutex::new(client, "/synchronous/lock")?.acquire())?;
    // The thread may block for as long as it likes, because the session's heartbeats do not need it.
    let total = block_on(read_number(client, TOTAL))? + *step.current().ok_or("there is no step")?;
    block_on(guard.transaction().set_data(TOTAL, total.to_string()).commit())?;
    Ok(block_on(guard.release())?)
}

fn work(connect_string: &str) -> Outcome {
    let client =
        block_on(Client::builder().connect_string(connect_string).namespace("rust-examples").connect())?;
    for (path, value) in [(TOTAL, "0"), (STEP, "5")] {
        block_on(client.create().creating_parents_if_needed().or_set_data().for_path(path, value))?;
    }
    let step = block_on(Config::subscribe(&client, STEP, Json))?;

    thread::scope(|scope| {
        let workers: Vec<_> = (0..WORKERS).map(|_| scope.spawn(|| add_step(&client, &step))).collect();
        workers.into_iter().try_for_each(|worker| worker.join().expect("no worker panics"))
    })?;

    let total = block_on(read_number(&client, TOTAL))?;
    println!("the total is {total}");
    block_on(client.delete().deleting_children_if_needed().for_path("/synchronous"))?;
    block_on(client.close());
    if total == 5 * WORKERS { Ok(()) } else { Err("an addition was lost".into()) }
}

fn main() -> Outcome {
    // Only the bundled server, which stands in for your ensemble, needs a runtime.
    let server_runtime = tokio::runtime::Runtime::new()?;
    let ensemble = server_runtime.block_on(Ensemble::start())?;
    work(ensemble.connect_string())
}

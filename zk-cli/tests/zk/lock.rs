//! Programs under a lock. A run's output ends only once every process that it started has.

use nix::sys::signal::Signal;
use testkit::{FaultProxy, Fixture, eventually};
use zk_recipes::{InterProcessMutex, InterProcessSemaphore};

use crate::support::{Running, feed, run, script, zk, zk_at};

/// Outlives SIGTERM, and so does the process that it starts.
const STUBBORN: &str = "trap 'echo told' TERM; (trap '' TERM; echo started; sleep 100) & wait; wait; wait";

async fn holding(fixture: &Fixture, program: &str) -> (Running, FaultProxy) {
    let (_, proxy) = fixture.proxied_builder().await;
    let arguments = ["--session-timeout=8s", "lock", "/l", "--", "sh", "-c", program];
    let mut running = Running::start(zk_at(&format!("{}/ns", proxy.connect_string()), &arguments));
    assert_eq!(running.line().await, "started");
    (running, proxy)
}

/// A program can speak before zk has named it to the watchdog, but no signal is passed on before that.
async fn until_supervised(stubborn: &mut Running) {
    stubborn.signal(Signal::SIGTERM);
    assert_eq!(stubborn.line().await, "told");
}

#[tokio::test]
async fn the_program_gets_its_arguments_input_and_token_and_passes_on_its_status() {
    let fixture = Fixture::start().await;
    let words = ["lock", "/l", "--", "printf", "%s|", "$HOME; *", "-server", "--json"];
    assert_eq!(feed(zk(&fixture, &words), "").await.text(), "$HOME; *|-server|--json|");
    assert_eq!(feed(zk(&fixture, &["lock", "/l", "--", "cat"]), "input").await.text(), "input");
    let token = async || {
        run(&fixture, "lock /l -- printenv ZK_FENCING_TOKEN").await.text().trim().parse::<i64>().unwrap()
    };
    assert!(token().await < token().await);

    for (program, status) in [("exit 7", 7), ("kill -USR1 $$", 128 + Signal::SIGUSR1 as i32)] {
        let ended = feed(zk(&fixture, &["lock", "/l", "--", "sh", "-c", program]), "").await;
        assert_eq!((ended.status, &*ended.stderr), (Some(status), ""));
    }
    run(&fixture, "lock /l -- no-such-program").await.assert_failed(127, "no-such-program");
    assert_eq!(
        script(&fixture, "lock /l -- cat\nlocks /l\nsync /").await.text_with_notice("nobody holds"),
        "Sync is OK\n"
    );
    assert!(fixture.ephemerals().await.is_empty());
}

#[tokio::test]
async fn a_program_waits_its_turn_and_locks_shows_the_queue() {
    let fixture = Fixture::start().await;
    let client = fixture.client_with(|builder| builder.identity("first\u{1b}[2J")).await;
    let guard = InterProcessMutex::new(&client, "/l").unwrap().acquire().await.unwrap();
    for wait in ["0", "50ms"] {
        run(&fixture, &format!("lock -w {wait} /l -- true")).await.assert_failed(124, "not free");
    }
    let [waiting, impatient] =
        [(); 2].map(|()| Running::start(zk(&fixture, &["lock", "/l", "--", "echo", "ran"])));
    eventually("both wait", async || fixture.ephemerals().await.len() == 3).await;
    impatient.signal(Signal::SIGINT);
    let ended = impatient.end().await;
    assert_eq!((ended.status, ended.stdout), (None, Vec::new()), "the signal itself ends it");

    let listing = run(&fixture, "locks /l").await.text();
    let [holder, waiter] = listing.lines().collect::<Vec<_>>()[..] else { panic!("{listing}") };
    let owner = holder.rsplitn(3, ' ').last().unwrap();
    assert_eq!(owner, format!(r"holder exclusive {:#x} first\x1b[2J", client.session_id().unwrap()));
    assert!(waiter.starts_with("waiter exclusive 0x"));
    guard.release().await.unwrap();
    assert_eq!(waiting.end().await.text(), "ran\n");
}

#[tokio::test]
async fn a_held_semaphore_is_never_shown_as_free() {
    let fixture = Fixture::start().await;
    let _lease =
        InterProcessSemaphore::new(&fixture.client().await, "/s", 2).unwrap().acquire().await.unwrap();
    run(&fixture, "locks /s").await.assert_failed(2, "--leases");
    assert!(run(&fixture, "locks --leases 2 /s").await.text().starts_with("holder shared"));
}

#[tokio::test]
async fn a_signal_is_passed_on_and_the_lock_is_kept_until_the_program_ends() {
    let fixture = Fixture::start().await;
    let program = "trap 'echo told; read go; exit 3' TERM; (trap '' TERM; echo started; sleep 100) & wait";
    let mut running = Running::start(zk(&fixture, &["lock", "/l", "--", "sh", "-c", program]));
    assert_eq!(running.line().await, "started");
    running.signal(Signal::SIGTERM);
    assert_eq!((running.line().await, fixture.ephemerals().await.len()), ("told".to_owned(), 1));
    assert_eq!(running.end().await.status, Some(3));
    assert!(fixture.ephemerals().await.is_empty());
}

#[tokio::test]
async fn a_terminated_script_runs_no_further_line() {
    let fixture = Fixture::start().await;
    let mut running = Running::start(zk(&fixture, &[]));
    running
        .send("lock /l -- sh -c 'trap \"exit 0\" TERM; echo started; sleep 100 & wait'\ncreate /after\n")
        .await;
    assert_eq!(running.line().await, "started");
    running.signal(Signal::SIGTERM);
    let ended = running.end().await;
    assert_eq!((ended.status, ended.stdout), (Some(143), Vec::new()));
}

#[tokio::test]
async fn the_program_is_warned_and_then_killed_when_the_lease_runs_out() {
    let fixture = Fixture::start().await;
    let (mut running, proxy) = holding(&fixture, STUBBORN).await;
    proxy.silence();
    assert_eq!(running.line().await, "told");
    running.end().await.assert_failed(125, "the lease ran out");
}

#[tokio::test]
async fn the_program_outlasts_a_reconnect_but_not_the_deletion_of_its_node() {
    let fixture = Fixture::start().await;
    let (mut running, proxy) = holding(&fixture, "echo started; cat; sleep 100").await;
    let opened = proxy.connections_opened();
    proxy.cut();
    eventually("it reconnects", async || proxy.connections_opened() > opened).await;
    running.send("still here\n").await;
    assert_eq!(running.line().await, "still here");
    fixture.client().await.delete().for_path(&fixture.ephemerals().await[0]).await.unwrap();
    running.end().await.assert_failed(125, "its node was deleted");
}

#[tokio::test]
async fn the_program_ends_even_if_zk_is_killed() {
    let fixture = Fixture::start().await;
    let (mut running, _proxy) = holding(&fixture, STUBBORN).await;
    until_supervised(&mut running).await;
    running.signal(Signal::SIGKILL);
    assert_eq!(running.line().await, "");
}

#[tokio::test]
async fn the_program_ends_with_the_lease_even_if_zk_is_frozen() {
    let fixture = Fixture::start().await;
    let folder = tempfile::tempdir().unwrap();
    let pipe = folder.path().join("pipe");
    nix::unistd::mkfifo(&pipe, nix::sys::stat::Mode::S_IRWXU).unwrap();
    // The frozen zk keeps its own output open, so this pipe shows when the program has gone.
    let program = format!("exec 3>{pipe:?}; {STUBBORN}");
    let gone = tokio::task::spawn_blocking(move || std::fs::read(pipe));
    let (mut running, _proxy) = holding(&fixture, &program).await;
    until_supervised(&mut running).await;
    running.signal(Signal::SIGSTOP);
    testkit::soon(gone).await.unwrap().unwrap();
    running.signal(Signal::SIGCONT);
    running.end().await.assert_failed(125, "lost the lock /l");
}

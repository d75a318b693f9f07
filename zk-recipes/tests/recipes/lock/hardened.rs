//! Locks on servers with quotas and strict ACLs.

use testkit::{Fixture, Setting, soon};
use zk_client::{Acl, ErrorCode, Perms};
use zk_recipes::{InterProcessMutex, InterProcessSemaphore, Lock};

use super::{KINDS, PATH, Waiter, mutex, take};

#[tokio::test]
async fn at_a_used_up_quota_newcomers_are_refused_and_those_in_the_queue_are_served() {
    let fixture = Fixture::with_settings(&[Setting::EnforceQuotas]).await;
    let client = fixture.client().await;
    client.create().creating_parents_if_needed().for_path(PATH, "").await.unwrap();
    // The two directories, a holder and a waiter.
    fixture.set_hard_quota("/locks", 4).await;
    let guard = take(&mutex(&client)).await;
    let waiter = Waiter::queue(&mutex(&fixture.client().await)).await;
    for path in [PATH, "/locks/new"] {
        let error = soon(InterProcessMutex::new(&client, path).unwrap().acquire()).await.unwrap_err();
        assert!(error.code() == Some(ErrorCode::QuotaExceeded) && !error.is_transient(), "{error}");
    }
    guard.release().await.unwrap();
    waiter.granted().await.release().await.unwrap();
    fixture.assert_no_leaks().await;
}

#[tokio::test]
async fn a_semaphores_waiter_needs_no_more_of_a_quota_than_curators_does() {
    let fixture = Fixture::with_settings(&[Setting::EnforceQuotas]).await;
    let client = fixture.client().await;
    for directory in ["locks", "leases"] {
        client
            .create()
            .creating_parents_if_needed()
            .for_path(format!("{PATH}/{directory}"), "")
            .await
            .unwrap();
    }
    // Three directories, the holder's lease, the first waiter's two nodes, and the second's node at the gate.
    fixture.set_hard_quota(PATH, 7).await;
    let semaphore =
        async || Lock::clone(&InterProcessSemaphore::new(&fixture.client().await, PATH, 1).unwrap());
    let held = take(&semaphore().await).await;
    let first = Waiter::queue(&semaphore().await).await;
    testkit::eventually("it has asked for its lease", async || fixture.ephemerals().await.len() == 3).await;
    let second = Waiter::queue(&semaphore().await).await;
    second.assert_waits().await;
    drop(held);
    drop(first.granted().await);
    drop(second.granted().await);
}

#[tokio::test]
async fn a_lock_whose_directories_exist_needs_no_right_to_create_above_them() {
    for settings in [&[][..], &[Setting::EagerAclCheck]] {
        let fixture = Fixture::with_settings(settings).await;
        let client = fixture.client().await;
        for directory in ["/locks/a/locks", "/locks/a/leases", "/locks/b"] {
            client.create().creating_parents_if_needed().for_path(directory, "").await.unwrap();
        }
        for read_only in ["/locks", "/"] {
            client.set_acl().for_path(read_only, [Acl::anyone(Perms::READ)]).await.unwrap();
        }
        for kind in KINDS {
            let client = fixture.client().await;
            take(&kind.lock(&client)).await.release().await.unwrap();
            assert_eq!(client.status().connections, 1, "{kind:?} under {settings:?}");
        }
        take(&InterProcessMutex::new(&client, "/locks/b/new/key").unwrap()).await.release().await.unwrap();
        let refused =
            soon(InterProcessMutex::new(&client, "/locks/new/key").unwrap().acquire()).await.unwrap_err();
        assert_eq!(
            (refused.code(), client.status().connections),
            (Some(ErrorCode::NoAuth), 1),
            "{settings:?}"
        );
    }
}

#[tokio::test]
async fn a_server_that_allows_no_ephemeral_nodes_refuses_every_lock_at_once() {
    let fixture = Fixture::in_memory_with(3, &[Setting::LocalSessionsWithoutUpgrading]).await;
    for (member, kind) in fixture.cluster().members().iter().cycle().zip(KINDS) {
        let client = fixture
            .client_with(|builder| builder.connect_string(member.connect_string() + fixture.chroot()))
            .await;
        let error = soon(kind.lock(&client).acquire()).await.unwrap_err();
        assert_eq!(error.code(), Some(ErrorCode::EphemeralOnLocalSession), "{kind:?}: {error}");
    }
}

import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.util.Arrays;
import java.util.HashMap;
import java.util.Map;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.TimeUnit;
import org.apache.curator.framework.CuratorFramework;
import org.apache.curator.framework.CuratorFrameworkFactory;
import org.apache.curator.framework.recipes.leader.*;
import org.apache.curator.framework.recipes.locks.*;
import org.apache.curator.framework.recipes.shared.SharedCount;
import org.apache.curator.retry.RetryNTimes;

/** Runs Curator's locks and elections. It reads "verb kind [argument]" and answers with one line. */
public class Contender {
    static final String PATH = "/locks/a";

    static CuratorFramework client;
    static final Map<String, InterProcessLock> locks = new HashMap<>();
    static LeaderLatch latch;
    static LeaderSelector selector;
    static final CountDownLatch selected = new CountDownLatch(1);
    static final CountDownLatch revoked = new CountDownLatch(1);

    /** Some leases of a semaphore, as one lock. */
    static InterProcessLock leases(InterProcessSemaphoreV2 semaphore, int count) {
        return new InterProcessLock() {
            java.util.Collection<Lease> held;

            public void acquire() throws Exception { held = semaphore.acquire(count); }

            public boolean acquire(long time, TimeUnit unit) throws Exception {
                held = semaphore.acquire(count, time, unit);
                return held != null;
            }

            public void release() { semaphore.returnAll(held); }

            public boolean isAcquiredInThisProcess() { return held != null; }
        };
    }

    public static void main(String[] args) throws Exception {
        client = CuratorFrameworkFactory.builder().connectString(args[0]).namespace(args[1])
            .ensembleTracker(false).retryPolicy(new RetryNTimes(10, 100)).build();
        client.start();
        SharedCount limit = new SharedCount(client, "/limit", 1);
        limit.start();
        InterProcessReadWriteLock readWrite = new InterProcessReadWriteLock(client, PATH);
        InterProcessMutex mutex = new InterProcessMutex(client, PATH);
        locks.put("Mutex", mutex);
        locks.put("SemaphoreMutex", new InterProcessSemaphoreMutex(client, PATH));
        locks.put("Read", readWrite.readLock());
        locks.put("Write", readWrite.writeLock());
        locks.put("Semaphore", leases(new InterProcessSemaphoreV2(client, PATH, 3), 2));
        locks.put("Counted", leases(new InterProcessSemaphoreV2(client, PATH, limit), 1));
        locks.put("Multi", new InterProcessMultiLock(client, Arrays.asList(PATH, "/locks/b")));

        BufferedReader in = new BufferedReader(new InputStreamReader(System.in));
        for (String line; (line = in.readLine()) != null; ) {
            System.out.println(answer(line.split(" "), mutex));
        }
        client.close();
        System.exit(0);
    }

    static Object answer(String[] words, InterProcessMutex mutex) throws Exception {
        InterProcessLock lock = words.length > 1 ? locks.get(words[1]) : null;
        boolean isLatch = words.length > 1 && words[1].equals("Latch");
        switch (words[0]) {
            case "acquire": lock.acquire(); break;
            case "try": return lock.acquire(100, TimeUnit.MILLISECONDS);
            case "release": lock.release(); break;
            case "count":
                for (int turn = Integer.parseInt(words[2]); turn > 0; turn--) {
                    lock.acquire();
                    int count = Integer.parseInt(new String(client.getData().forPath("/count")));
                    client.setData().forPath("/count", Integer.toString(count + 1).getBytes());
                    lock.release();
                }
                break;
            case "keys":
                for (int key = 0; key < Integer.parseInt(words[2]); key++) {
                    String path = PATH + "/" + key;
                    InterProcessLock keyed = words[1].equals("Mutex")
                        ? new InterProcessMutex(client, path)
                        : leases(new InterProcessSemaphoreV2(client, path, 1), 1);
                    keyed.acquire();
                    keyed.release();
                }
                break;
            case "revocable": mutex.makeRevocable(forLock -> revoked.countDown()); break;
            case "revoked": revoked.await(); break;
            case "revoke": Revoker.attemptRevoke(client, mutex.getParticipantNodes().iterator().next()); break;
            case "stand": stand(isLatch); break;
            case "await": if (isLatch) latch.await(); else selected.await(); break;
            case "leads": return isLatch ? latch.hasLeadership() : selector.hasLeadership();
            case "leader": return (isLatch ? latch.getLeader() : selector.getLeader()).getId();
            case "resign": if (isLatch) latch.close(); else selector.close(); break;
            default: throw new IllegalArgumentException(words[0]);
        }
        return "ok";
    }

    static void stand(boolean isLatch) throws Exception {
        if (isLatch) {
            latch = new LeaderLatch(client, "/election", "java");
            latch.start();
            return;
        }
        selector = new LeaderSelector(client, "/election", new LeaderSelectorListenerAdapter() {
            public void takeLeadership(CuratorFramework client) throws Exception {
                selected.countDown();
                Thread.currentThread().join();
            }
        });
        selector.setId("java");
        selector.start();
    }
}

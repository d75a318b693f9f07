import java.util.concurrent.*;
import org.apache.curator.framework.*;
import org.apache.curator.framework.recipes.cache.*;
import org.apache.curator.framework.recipes.leader.LeaderLatch;
import org.apache.curator.framework.recipes.locks.InterProcessMutex;
import org.apache.curator.framework.state.ConnectionState;
import org.apache.curator.retry.RetryForever;

/** Uses Curator's main recipes, and prints what each step gave. */
public class CuratorTour {
    public static void main(String[] arguments) throws Exception {
        try (CuratorFramework first = connect(arguments[0]); CuratorFramework second = connect(arguments[0])) {
            first.create().creatingParentContainersIfNeeded().forPath("/config/db", "one".getBytes());
            BlockingQueue<String> values = new LinkedBlockingQueue<>();
            CuratorCache cache = CuratorCache.build(second, "/config/db");
            cache.listenable().addListener((type, before, now) -> values.add(new String(now.getData())));
            cache.start();
            System.out.println("cache " + values.take());
            first.transaction().forOperations(first.transactionOp().setData().forPath("/config/db", "two".getBytes()));
            System.out.println("cache " + values.take());

            InterProcessMutex mine = new InterProcessMutex(first, "/lock");
            InterProcessMutex theirs = new InterProcessMutex(second, "/lock");
            mine.acquire();
            System.out.println("rival acquired " + theirs.acquire(50, TimeUnit.MILLISECONDS));

            CountDownLatch lost = new CountDownLatch(1);
            first.getConnectionStateListenable().addListener((client, state) -> {
                if (state == ConnectionState.LOST) lost.countDown();
            });
            System.out.println(first.getZookeeperClient().getZooKeeper().getSessionId());
            theirs.acquire();
            lost.await();
            System.out.println("the lock passed on");
            theirs.release();

            try (LeaderLatch latch = new LeaderLatch(first, "/leader", "first")) {
                latch.start();
                latch.await();
                System.out.println("leader " + latch.getLeader().getId());
            }
        }
    }

    private static CuratorFramework connect(String servers) {
        CuratorFramework client = CuratorFrameworkFactory.newClient(servers, new RetryForever(100));
        client.start();
        return client;
    }
}

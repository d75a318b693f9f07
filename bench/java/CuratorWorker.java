import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.sun.management.HotSpotDiagnosticMXBean;
import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.lang.management.ManagementFactory;
import java.nio.charset.StandardCharsets;
import java.util.*;
import java.util.concurrent.*;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.stream.IntStream;
import java.util.zip.CRC32;
import org.apache.curator.framework.CuratorFramework;
import org.apache.curator.framework.CuratorFrameworkFactory;
import org.apache.curator.framework.api.CuratorEvent;
import org.apache.curator.framework.recipes.atomic.DistributedAtomicLong;
import org.apache.curator.framework.recipes.cache.*;
import org.apache.curator.framework.recipes.leader.LeaderLatch;
import org.apache.curator.framework.recipes.locks.*;
import org.apache.curator.framework.recipes.queue.*;
import org.apache.curator.framework.state.ConnectionState;
import org.apache.curator.retry.ExponentialBackoffRetry;
import org.apache.curator.x.discovery.*;
import org.apache.zookeeper.KeeperException;
import org.apache.zookeeper.Op;
import org.apache.zookeeper.OpResult;
import org.apache.zookeeper.Watcher;
import org.apache.zookeeper.ZooKeeper;
import org.apache.zookeeper.client.ZKClientConfig;

/** Curator as a worker. It takes the jobs of src/job.rs, and does them as src/worker does. */
public final class CuratorWorker {
    static final ObjectMapper JSON = new ObjectMapper();
    static final BufferedReader ORDERS = new BufferedReader(new InputStreamReader(System.in));
    static final ExecutorService THREADS = Executors.newCachedThreadPool();
    static final int SEMAPHORE_LEASES = 4, MULTI_LOCK_PATHS = 8;
    static final int SETTLING_MILLIS = 5, STRIDE = 7919, ROUNDS_OF_PICKS = 100;
    static final int CREATES_IN_FLIGHT = 256, FAILING_SHARE = 20, SMALL_READS = 10;
    static final int READ_INTERVAL_MILLIS = 250, BLOCKED_READ_MILLIS = 1000;
    static final int CONSUMERS_START_MILLIS = 1000, ITEM_INTERVAL_MILLIS = 40;

    interface Action { void run() throws Exception; }

    interface Numbered { void run(int number) throws Exception; }

    final JsonNode job, work;
    final String root;
    final String[] paths;
    final int valueSize;
    final List<CuratorFramework> clients = Collections.synchronizedList(new ArrayList<>());
    final CuratorFramework client;
    final Map<String, Object> report = new HashMap<>();
    long[] latencies = new long[1 << 16];
    int recorded, writes;
    final AtomicInteger failures = new AtomicInteger();
    volatile long deadline;

    public static void main(String[] arguments) {
        try {
            // Measuring the heap collects garbage, which must not shrink it for the next trial.
            ManagementFactory.getPlatformMXBean(HotSpotDiagnosticMXBean.class).setVMOption("MaxHeapFreeRatio", "100");
            for (String line; (line = ORDERS.readLine()) != null; ) {
                System.out.println(JSON.writeValueAsString(new CuratorWorker(JSON.readTree(line)).run()));
            }
        } catch (Throwable failure) {
            System.out.println(failure.toString().replace('\n', ' '));
        }
        System.exit(0);
    }

    CuratorWorker(JsonNode job) throws Exception {
        this.job = job;
        work = job.get("work");
        root = job.get("root").asText();
        paths = JSON.treeToValue(job.get("paths"), String[].class);
        valueSize = work.path("item_size").asInt(job.get("value_size").asInt());
        client = connect();
    }

    CuratorFramework connect() throws Exception {
        var builder = CuratorFrameworkFactory.builder()
            .connectString(job.get("address").asText())
            .retryPolicy(new ExponentialBackoffRetry(1000, 3));
        if (job.hasNonNull("tls")) {
            var config = new ZKClientConfig();
            config.setProperty(ZKClientConfig.SECURE_CLIENT, "true");
            config.setProperty(ZKClientConfig.ZOOKEEPER_CLIENT_CNXN_SOCKET, "org.apache.zookeeper.ClientCnxnSocketNetty");
            config.setProperty("zookeeper.ssl.keyStore.location", job.get("tls").asText());
            config.setProperty("zookeeper.ssl.trustStore.location", job.get("tls").asText());
            builder.zookeeperFactory((hosts, timeout, watcher, readOnly) -> new ZooKeeper(hosts, timeout, watcher, config));
        }
        CuratorFramework session = builder.build();
        session.start();
        check(session.blockUntilConnected(30, TimeUnit.SECONDS), "no connection");
        clients.add(session);
        return session;
    }

    void connectUpTo(int sessions) throws Exception {
        finish(inThreads(sessions - clients.size(), session -> connect()));
    }

    Map<String, Object> run() throws Exception {
        switch (work.get("kind").asText()) {
            case "Requests" -> requests(number("tasks"));
            case "Watches" -> watches(number("changes"));
            case "DeleteTree" -> timed(() -> client.delete().deletingChildrenIfNeeded().forPath(root));
            case "FreeLock" -> freeLock(work.get("lock").asText(), work.get("new_paths").asBoolean());
            case "Contend" -> contend(JSON.treeToValue(work.get("tasks_by_session"), int[].class));
            case "Waiters" -> waiters(number("sessions"), number("waiters"));
            case "Hold" -> hold(number("tasks"), number("locks"));
            case "Failover" -> failover();
            case "CacheLoad", "CacheFollow", "CacheChange" -> cache(work.get("kind").asText());
            case "Discover" -> discover(number("instances"), work.get("cached").asBoolean());
            case "Drain" -> drain(number("items"));
            case "LockPerKey" -> lockPerKey(number("tasks"));
            case "CreateAll" -> createAll(number("nodes"));
            case "Increment" -> increment(number("sessions"));
            case "Subscribe" -> subscribe(number("sessions"), work.get("reads").asBoolean());
            case "IdleConsumers" -> idleConsumers(number("consumers"), number("items"));
            case "TakeOne" -> takeOne(number("items"));
            case "ReadOnce" -> readOnce(number("tasks"));
            case "LoadCaches" -> loadCaches(number("caches"));
            default -> throw new IllegalArgumentException("no such work: " + work);
        }
        // One at a time, each would take 100 ms.
        finish(inThreads(clients.size(), session -> clients.get(session).close()));
        report.putIfAbsent("operations", recorded);
        report.put("latencies", Arrays.copyOf(latencies, recorded));
        report.put("writes", writes);
        report.put("failures", failures.get());
        return report;
    }

    int number(String name) {
        return (int) Math.min(work.get(name).asLong(), Integer.MAX_VALUE);
    }

    boolean isToFail(int number) {
        return work.get("some_fail").asBoolean() && number % FAILING_SHARE == 0;
    }

    static void check(boolean isRight, String otherwise) {
        if (!isRight) throw new IllegalStateException(otherwise);
    }

    static void announce(String word) throws Exception {
        System.out.println(word);
        check(ORDERS.readLine() != null, "the harness has gone");
    }

    void timed(Action action) throws Exception {
        var compiler = ManagementFactory.getCompilationMXBean();
        announce("ready");
        long compiled = compiler.getTotalCompilationTime();
        deadline = System.nanoTime() + job.get("millis").asLong() * 1_000_000;
        action.run();
        report.put("compiling_millis", compiler.getTotalCompilationTime() - compiled);
        announce("done");
    }

    boolean hasTime() {
        return System.nanoTime() - deadline < 0;
    }

    synchronized void record(long started) {
        long latency = System.nanoTime() - started;
        if (recorded == latencies.length) latencies = Arrays.copyOf(latencies, 2 * recorded);
        latencies[recorded++] = latency;
    }

    static List<Future<Object>> inThreads(int count, Numbered action) {
        return IntStream.range(0, count).mapToObj(number -> THREADS.submit(() -> {
            action.run(number);
            return null;
        })).toList();
    }

    static void finish(List<? extends Future<?>> futures) throws Exception {
        for (Future<?> future : futures) future.get();
    }

    byte[] value(int node, int filler) {
        byte[] value = new byte[valueSize];
        if (filler != 0) Arrays.fill(value, (byte) filler);
        for (int at = 0; at < Math.min(4, valueSize); at++) value[at] = (byte) (node >> 8 * at);
        return value;
    }

    void checkValue(int node, byte[] value) {
        boolean isRight = value.length == valueSize;
        for (int at = 0; isRight && at < Math.min(4, valueSize); at++) isRight = value[at] == (byte) (node >> 8 * at);
        check(isRight, "a value read is not its node's");
    }

    // Reads, writes and watches

    /** One read at a time blocks, as most callers do. More go in the background, and cost no thread each. */
    void requests(int tasks) throws Exception {
        timed(() -> {
            if (tasks > 1) {
                finish(IntStream.range(0, tasks).mapToObj(task -> new Chain(task, tasks).start()).toList());
                return;
            }
            do {
                long started = System.nanoTime();
                int node = recorded % paths.length;
                checkValue(node, client.getData().forPath(paths[node]));
                record(started);
            } while (hasTime());
        });
    }

    /** A task whose every reply sends its next request. */
    final class Chain extends CompletableFuture<Void> {
        final int writesInTen = number("writes_in_ten"), batch = number("batch"), most = number("most");
        final int task, tasks;
        int step;
        long started;

        Chain(int task, int tasks) {
            this.task = task;
            this.tasks = tasks;
        }

        Chain start() {
            guarded(this::send);
            return this;
        }

        void send() throws Exception {
            int request = task + step * tasks, node = request % paths.length;
            if (request >= most || step > 0 && !hasTime()) {
                complete(null);
                return;
            }
            started = System.nanoTime();
            if ((task + step++) % 10 < writesInTen) {
                client.setData()
                    .inBackground((source, event) -> answered(event.getResultCode(), () -> writes++))
                    .forPath(paths[node], value(node, 0));
            } else if (batch == 1) {
                client.getData()
                    .inBackground((source, event) -> answered(event.getResultCode(), () -> checkValue(node, event.getData())))
                    .forPath(paths[node]);
            } else {
                sendBatch(request * batch);
            }
        }

        /** Curator has no multiRead, but the ZooKeeper handle under it has. */
        void sendBatch(int first) throws Exception {
            List<Op> reads = new ArrayList<>(batch);
            for (int at = 0; at < batch; at++) reads.add(Op.getData(paths[(first + at) % paths.length]));
            client.getZookeeperClient().getZooKeeper().multi(reads, (code, path, context, results) -> answered(code, () -> {
                for (int at = 0; at < batch; at++) {
                    checkValue((first + at) % paths.length, ((OpResult.GetDataResult) results.get(at)).getData());
                }
            }), null);
        }

        void answered(int code, Action checks) {
            guarded(() -> {
                if (code != 0) throw new IllegalStateException("a request failed with the code " + code);
                checks.run();
                record(started);
                send();
            });
        }

        void guarded(Action action) {
            try {
                action.run();
            } catch (Exception failure) {
                completeExceptionally(failure);
            }
        }
    }

    void createAll(int nodes) throws Exception {
        var room = new Semaphore(CREATES_IN_FLIGHT);
        var wrong = new AtomicInteger();
        timed(() -> {
            for (int node = 0; node < nodes; node++) {
                boolean isRefused = isToFail(node);
                room.acquire();
                client.create().inBackground((source, event) -> {
                    if (isRefused != (event.getResultCode() != 0)) wrong.incrementAndGet();
                    room.release();
                }).forPath(root + (isRefused ? "/missing/n" : "/n") + node, value(node, 0));
            }
            room.acquire(CREATES_IN_FLIGHT);
        });
        check(wrong.get() == 0, "other creates failed than those that have no parent");
        report.put("operations", nodes);
    }

    void readOnce(int tasks) throws Exception {
        for (int read = 0; read < SMALL_READS; read++) client.getData().forPath(root);
        List<CompletableFuture<Void>> reads = new ArrayList<>();
        timed(() -> {
            for (int task = 0; task < tasks; task++) {
                int node = task % paths.length;
                var answer = new CompletableFuture<CuratorEvent>();
                reads.add(answer.thenAccept(event -> {
                    if (event.getResultCode() == 0) checkValue(node, event.getData());
                    else failures.incrementAndGet();
                }));
                client.getData().inBackground((source, event) -> answer.complete(event)).forPath(paths[node]);
            }
            finish(reads);
        });
        report.put("operations", tasks);
    }

    void watches(int changes) throws Exception {
        var fired = new LinkedBlockingQueue<String>();
        Watcher watcher = event -> {
            if (event.getType() == Watcher.Event.EventType.NodeDataChanged) fired.add(event.getPath());
        };
        var set = new CountDownLatch(paths.length);
        for (String path : paths) {
            client.getData().usingWatcher(watcher).inBackground((source, event) -> set.countDown()).forPath(path);
        }
        set.await();
        Set<String> changed = new HashSet<>(), due = new HashSet<>();
        timed(() -> {
            for (int count = 0; count < changes; count++) changed.add(fired.take());
            // The handle, because Curator would poll for its own news of the connection.
            client.getZookeeperClient().getZooKeeper().getData(root, false, null);
        });
        for (long step = 1; step <= changes; step++) due.add(paths[(int) (step * paths.length / changes - 1)]);
        check(changed.equals(due) && fired.isEmpty(), "other watches fired than those of the changed nodes");
    }

    // Locks and leadership

    /** Returns what releases the lock, on the same thread. */
    Action lock(CuratorFramework session, String kind, String path) throws Exception {
        if (kind.equals("Semaphore")) {
            return new InterProcessSemaphoreV2(session, path, SEMAPHORE_LEASES).acquire()::close;
        }
        InterProcessLock lock = kind.equals("Multi")
            ? new InterProcessMultiLock(session, IntStream.range(0, MULTI_LOCK_PATHS).mapToObj(n -> path + "/" + n).toList())
            : new InterProcessMutex(session, path);
        lock.acquire();
        return lock::release;
    }

    final AtomicBoolean isOccupied = new AtomicBoolean();

    void passSection(Action release) throws Exception {
        check(!isOccupied.getAndSet(true), "two held the lock at once");
        // Gives a second holder the chance to show.
        Thread.yield();
        isOccupied.set(false);
        release.run();
    }

    void untilContenders(CuratorFramework session, int count) throws Exception {
        while (session.getChildren().forPath(root).size() < count) Thread.sleep(SETTLING_MILLIS);
        Thread.sleep(SETTLING_MILLIS);
    }

    void freeLock(String kind, boolean newPaths) throws Exception {
        lock(client, kind, root + "/lock0").run();
        timed(() -> {
            do {
                String path = root + "/lock" + (newPaths ? recorded + 1 : 0);
                long started = System.nanoTime();
                Action release = lock(client, kind, path);
                record(started);
                release.run();
                if (!job.get("warming_up").asBoolean()) Thread.sleep(SETTLING_MILLIS);
            } while (hasTime());
        });
    }

    void contend(int[] tasksBySession) throws Exception {
        List<CuratorFramework> tasks = new ArrayList<>();
        for (int count : tasksBySession) tasks.addAll(Collections.nCopies(count, tasks.isEmpty() ? client : connect()));
        timed(() -> finish(inThreads(tasks.size(), task -> {
            do {
                long started = System.nanoTime();
                Action release = lock(tasks.get(task), "Mutex", root);
                record(started);
                passSection(release);
            } while (hasTime());
        })));
    }

    void waiters(int sessions, int waiters) throws Exception {
        connectUpTo(sessions);
        Action releaseFirst = lock(client, "Mutex", root);
        isOccupied.set(true);
        var queue = inThreads(waiters, waiter -> passSection(lock(clients.get(waiter % sessions), "Mutex", root)));
        for (int turn = 0; turn < 2 * sessions; turn++) untilContenders(clients.get(turn % sessions), waiters + 1);
        timed(() -> {
            isOccupied.set(false);
            releaseFirst.run();
            finish(queue);
        });
        report.put("operations", waiters);
    }

    /** Closing the session releases the locks. */
    void hold(int tasks, int locks) throws Exception {
        timed(() -> finish(inThreads(tasks, task -> {
            for (int number = task; number < locks; number += tasks) {
                long started = System.nanoTime();
                lock(client, "Mutex", root + "/lock" + number);
                record(started);
            }
        })));
    }

    void lockPerKey(int tasks) throws Exception {
        timed(() -> finish(inThreads(tasks, task -> {
            for (int step = 0; step == 0 || hasTime(); step++) {
                boolean isRefused = isToFail(task + step);
                long started = System.nanoTime();
                try {
                    lock(client, "Mutex", root + (isRefused ? "/read-only/key" : "/key") + (task + step * tasks)).run();
                    check(!isRefused, "a lock was granted below a read-only node");
                } catch (KeeperException.NoAuthException refusal) {
                    if (!isRefused) throw refusal;
                }
                record(started);
            }
        })));
    }

    /** The retry policy is far quicker than the client's, since it is what paces rivals for the counter. */
    void increment(int sessions) throws Exception {
        connectUpTo(sessions);
        var counters = clients.stream()
            .map(session -> new DistributedAtomicLong(session, root + "/counter", new ExponentialBackoffRetry(10, 20, 500)))
            .toList();
        timed(() -> finish(inThreads(sessions, session -> {
            do {
                long started = System.nanoTime();
                if (counters.get(session).increment().succeeded()) record(started);
                else failures.incrementAndGet();
            } while (hasTime());
        })));
        check(counters.get(0).get().postValue() == recorded, "the counter is not the number of increments");
    }

    void failover() throws Exception {
        connect();
        var first = new LeaderLatch(client, root);
        first.start();
        first.await();
        timed(() -> {
            LeaderLatch leader = first;
            do {
                var follower = new LeaderLatch(clients.get((recorded + 1) % 2), root);
                follower.start();
                untilContenders(client, 2);
                check(!follower.hasLeadership(), "two led at once");
                long started = System.nanoTime();
                leader.close();
                follower.await();
                record(started);
                leader = follower;
            } while (hasTime());
        });
    }

    // Caches, service discovery and queues

    static long heapBytes() {
        System.gc();
        return ManagementFactory.getMemoryMXBean().getHeapMemoryUsage().getUsed();
    }

    void cache(String kind) throws Exception {
        long heapBefore = kind.equals("CacheLoad") ? heapBytes() : 0;
        Semaphore loaded = new Semaphore(0), changes = new Semaphore(0);
        try (CuratorCache cache = CuratorCache.build(client, root)) {
            cache.listenable().addListener(CuratorCacheListener.builder()
                .forInitialized(loaded::release)
                .forChanges((before, after) -> changes.release())
                .build());
            Action load = () -> {
                cache.start();
                loaded.acquire();
            };
            if (kind.equals("CacheLoad")) {
                timed(load);
                report.put("heap_bytes", Math.max(0, heapBytes() - heapBefore));
            } else if (kind.equals("CacheFollow")) {
                load.run();
                timed(() -> changes.acquire(number("changes")));
                report.put("operations", number("changes"));
            } else {
                load.run();
                timed(() -> changeOneAtATime(changes));
            }
            reportDigest(List.of(cache));
        }
    }

    void reportDigest(List<CuratorCache> caches) {
        var digests = caches.stream()
            .map(cache -> cache.stream().filter(node -> !node.getPath().equals(root)).mapToLong(CuratorWorker::digest).sum())
            .distinct().toList();
        check(digests.size() == 1, "the caches differ from each other");
        report.put("digest", digests.get(0));
    }

    /** Starts a cache on each of these sessions, and waits until all have loaded. */
    List<CuratorCache> startCaches(List<CuratorFramework> sessions) throws Exception {
        var loaded = new CountDownLatch(sessions.size());
        var caches = sessions.stream().map(session -> CuratorCache.build(session, root)).toList();
        for (CuratorCache cache : caches) {
            cache.listenable().addListener(CuratorCacheListener.builder().forInitialized(loaded::countDown).build());
            cache.start();
        }
        loaded.await();
        return caches;
    }

    void loadCaches(int count) throws Exception {
        List<CuratorCache> caches = new ArrayList<>();
        timed(() -> caches.addAll(startCaches(Collections.nCopies(count, client))));
        reportDigest(caches);
        caches.forEach(CuratorCache::close);
        report.put("operations", count);
    }

    void subscribe(int sessions, boolean reads) throws Exception {
        connectUpTo(sessions);
        var caches = startCaches(clients);
        byte[] last = "end".getBytes(StandardCharsets.UTF_8);
        timed(() -> finish(inThreads(sessions, session -> {
            while (caches.get(session).get(root).filter(node -> Arrays.equals(node.getData(), last)).isEmpty()) {
                long started = System.nanoTime();
                if (reads) clients.get(session).getData().forPath(root);
                if (reads && System.nanoTime() - started >= BLOCKED_READ_MILLIS * 1_000_000L) failures.incrementAndGet();
                Thread.sleep(READ_INTERVAL_MILLIS);
            }
        })));
        reportDigest(caches);
        caches.forEach(CuratorCache::close);
        report.put("operations", sessions);
    }

    void changeOneAtATime(Semaphore changes) throws Exception {
        do {
            long started = System.nanoTime();
            int node = (int) ((long) recorded * STRIDE % paths.length);
            client.setData().forPath(paths[node], value(node, writes++));
            changes.acquire();
            record(started);
        } while (hasTime());
    }

    static long digest(ChildData node) {
        var checksum = new CRC32();
        checksum.update(node.getPath().getBytes(StandardCharsets.UTF_8));
        checksum.update(node.getData());
        return checksum.getValue();
    }

    void discover(int instances, boolean cached) throws Exception {
        int sumOfPorts = instances * (instances + 1) / 2;
        try (var discovery = ServiceDiscoveryBuilder.builder(Void.class).client(client).basePath(root).build()) {
            discovery.start();
            for (int port = 1; port <= instances; port++) {
                discovery.registerService(ServiceInstance.<Void>builder().name("web").address("127.0.0.1").port(port).build());
            }
            var provider = discovery.serviceProviderBuilder().serviceName("web").build();
            provider.start();
            timed(() -> {
                long picks = 0;
                do {
                    long started = System.nanoTime(), sum = 0;
                    if (cached) {
                        for (int pick = 0; pick < instances * ROUNDS_OF_PICKS; pick++) sum += provider.getInstance().getPort();
                        check(sum == sumOfPorts * ROUNDS_OF_PICKS, "the instances were not picked in turn");
                        report.put("operations", picks += instances * ROUNDS_OF_PICKS);
                    } else {
                        for (var instance : discovery.queryForInstances("web")) sum += instance.getPort();
                        check(sum == sumOfPorts, "the listed instances are not those registered");
                        record(started);
                    }
                } while (hasTime());
            });
        }
    }

    /** With a lock path, which is what makes Curator's delivery at least once. */
    DistributedQueue<byte[]> queue(CuratorFramework session, QueueConsumer<byte[]> consumer) throws Exception {
        var asIs = new QueueSerializer<byte[]>() {
            public byte[] serialize(byte[] item) { return item; }

            public byte[] deserialize(byte[] bytes) { return bytes; }
        };
        var queue = QueueBuilder.builder(session, consumer, asIs, root + "/items").lockPath(root + "/locks").buildQueue();
        queue.start();
        return queue;
    }

    void fillQueue(int items) throws Exception {
        try (var producer = queue(client, null)) {
            for (int item = 0; item < items; item++) producer.put(value(item, 0));
            check(producer.flushPuts(1, TimeUnit.MINUTES), "the queue did not fill");
        }
    }

    /** A consumer that hands each item to `taken`, and waits until there is room for it. */
    static QueueConsumer<byte[]> into(BlockingQueue<byte[]> taken) {
        return new QueueConsumer<>() {
            public void consumeMessage(byte[] item) throws InterruptedException { taken.put(item); }

            public void stateChanged(CuratorFramework source, ConnectionState state) {}
        };
    }

    void takeOne(int items) throws Exception {
        fillQueue(items);
        var taken = new SynchronousQueue<byte[]>();
        List<DistributedQueue<byte[]>> started = new ArrayList<>();
        timed(() -> {
            started.add(queue(client, into(taken)));
            checkValue(0, taken.take());
        });
        started.get(0).close();
        report.put("operations", 1);
    }

    void idleConsumers(int consumers, int items) throws Exception {
        connectUpTo(consumers + 1);
        var taken = new LinkedBlockingQueue<byte[]>();
        List<DistributedQueue<byte[]>> queues = new ArrayList<>();
        for (CuratorFramework session : clients) queues.add(queue(session, session == client ? null : into(taken)));
        Thread.sleep(CONSUMERS_START_MILLIS);
        timed(() -> {
            for (int item = 0; item < items; item++) {
                queues.get(0).put(value(item, 0));
                checkValue(item, taken.take());
                Thread.sleep(ITEM_INTERVAL_MILLIS);
            }
        });
        for (var queue : queues) queue.close();
        check(taken.isEmpty(), "an item came twice");
        report.put("operations", items);
    }

    void drain(int items) throws Exception {
        fillQueue(items);
        var taken = new LinkedBlockingQueue<byte[]>();
        List<DistributedQueue<byte[]>> started = new ArrayList<>();
        timed(() -> {
            started.add(queue(client, into(taken)));
            for (int item = 0; item < items; item++) checkValue(item, taken.take());
        });
        while (!client.getChildren().forPath(root + "/items").isEmpty()) Thread.sleep(SETTLING_MILLIS);
        started.get(0).close();
        check(taken.isEmpty(), "an item came twice");
        report.put("operations", items);
    }
}

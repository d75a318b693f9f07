import java.io.*;
import java.nio.charset.StandardCharsets;
import java.util.*;
import java.util.concurrent.*;
import org.apache.curator.framework.*;
import org.apache.curator.framework.recipes.atomic.*;
import org.apache.curator.framework.recipes.barriers.*;
import org.apache.curator.framework.recipes.nodes.*;
import org.apache.curator.framework.recipes.queue.*;
import org.apache.curator.framework.recipes.shared.*;
import org.apache.curator.framework.state.ConnectionState;
import org.apache.curator.retry.RetryNTimes;
import org.apache.curator.x.discovery.*;
import org.apache.zookeeper.CreateMode;

/** Runs one Curator call for each line of input, and prints its result. */
public class Coordinator {
    static CuratorFramework client;
    static final Map<String, Object> recipes = new HashMap<>();
    static final BlockingQueue<String> consumed = new LinkedBlockingQueue<>();

    public static void main(String[] args) throws Exception {
        client = CuratorFrameworkFactory.builder()
                .connectString(args[0]).namespace(args[1]).retryPolicy(new RetryNTimes(10, 100)).build();
        client.start();
        BufferedReader in = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        for (String line; (line = in.readLine()) != null; ) {
            String[] words = line.split(" ");
            System.out.println(run(words[0], words[1], words.length > 2 ? words[2] : ""));
        }
        System.exit(0);
    }

    @SuppressWarnings("unchecked")
    static Object run(String command, String path, String argument) throws Exception {
        Object recipe = recipes.get(path);
        switch (command) {
            case "increment" -> {
                DistributedAtomicLong counter = new DistributedAtomicLong(client, path, new RetryNTimes(1000, 1));
                for (int i = 0; i < Integer.parseInt(argument); i++) {
                    if (!counter.increment().succeeded()) return "failed";
                }
            }
            case "add-integer" -> {
                return new DistributedAtomicInteger(client, path, new RetryNTimes(1000, 1))
                        .add(Integer.parseInt(argument)).postValue();
            }
            case "swap" -> {
                return text(new DistributedAtomicValue(client, path, new RetryNTimes(1000, 1))
                        .trySet(bytes(argument)).preValue());
            }
            case "ids" -> {
                CachedAtomicLong ids = new CachedAtomicLong(
                        new DistributedAtomicLong(client, path, new RetryNTimes(1000, 1)), 5);
                StringJoiner taken = new StringJoiner(",");
                for (int i = 0; i < Integer.parseInt(argument); i++) taken.add(ids.next().postValue().toString());
                return taken;
            }
            case "count" -> {
                try (SharedCount count = new SharedCount(client, path, 0)) {
                    count.start();
                    int before = count.getCount();
                    count.setCount(Integer.parseInt(argument));
                    return before;
                }
            }
            case "value" -> {
                try (SharedValue value = new SharedValue(client, path, new byte[0])) {
                    value.start();
                    String before = text(value.getValue());
                    value.setValue(bytes(argument));
                    return before;
                }
            }
            case "set-barrier" -> new DistributedBarrier(client, path).setBarrier();
            case "remove-barrier" -> new DistributedBarrier(client, path).removeBarrier();
            case "wait" -> {
                return new DistributedBarrier(client, path).waitOnBarrier(Long.parseLong(argument), TimeUnit.MILLISECONDS);
            }
            case "enter" -> {
                DistributedDoubleBarrier barrier = new DistributedDoubleBarrier(client, path, Integer.parseInt(argument));
                recipes.put(path, barrier);
                barrier.enter();
            }
            case "leave" -> ((DistributedDoubleBarrier) recipe).leave();
            case "node" -> {
                PersistentNode node = new PersistentNode(client, CreateMode.EPHEMERAL, false, path, bytes(argument));
                recipes.put(path, node);
                node.start();
                return node.waitForInitialCreate(1, TimeUnit.MINUTES);
            }
            case "ttl-node" -> {
                PersistentTtlNode node = new PersistentTtlNode(client, path, 60_000, bytes(argument));
                recipes.put(path, node);
                node.start();
                return node.waitForInitialCreate(1, TimeUnit.MINUTES);
            }
            case "join" -> {
                GroupMember member = new GroupMember(client, path, argument, bytes("from-java"));
                recipes.put(path, member);
                member.start();
            }
            case "members" -> {
                Map<String, String> members = new TreeMap<>();
                ((GroupMember) recipe).getCurrentMembers().forEach((id, data) -> members.put(id, text(data)));
                return members;
            }
            case "register" -> discovery(path).registerService(ServiceInstance.builder().name("web").id(argument)
                    .address("127.0.0.1").sslPort(443).payload(new ArrayList<>(List.of("eu")))
                    .uriSpec(new UriSpec("{scheme}://{address}:{ssl-port}")).build());
            case "instances" -> {
                Set<String> found = new TreeSet<>();
                for (ServiceInstance<Object> it : discovery(path).queryForInstances("web")) {
                    found.add(it.getId() + ":" + it.getPayload() + ":" + it.isEnabled() + ":" + it.buildUriSpec());
                }
                return found;
            }
            case "put" -> {
                try (DistributedQueue<String> queue = queue(path, null).buildQueue()) {
                    queue.start();
                    Iterator<String> items = List.of(argument.split(",")).iterator();
                    queue.putMulti(() -> items.hasNext() ? items.next() : null);
                }
            }
            case "put-priority" -> {
                try (DistributedPriorityQueue<String> queue = queue(path, null).buildPriorityQueue(0)) {
                    queue.start();
                    queue.put(argument, Integer.parseInt(argument));
                }
            }
            case "put-due" -> {
                try (DistributedDelayQueue<String> queue = queue(path, null).buildDelayQueue()) {
                    queue.start();
                    queue.put(argument, Long.parseLong(argument));
                }
            }
            case "consume" -> {
                QueueBuilder<String> builder = queue(path, new QueueConsumer<String>() {
                    public void consumeMessage(String item) { consumed.add(item); }
                    public void stateChanged(CuratorFramework client, ConnectionState state) {}
                });
                switch (argument) {
                    case "priority" -> builder.buildPriorityQueue(0).start();
                    case "delay" -> builder.buildDelayQueue().start();
                    default -> builder.buildQueue().start();
                }
            }
            case "consumed" -> {
                return consumed.take();
            }
            case "close" -> ((Closeable) recipe).close();
            default -> throw new IllegalArgumentException(command);
        }
        return "ok";
    }

    static ServiceDiscovery<Object> discovery(String path) {
        return ServiceDiscoveryBuilder.builder(Object.class).client(client).basePath(path).build();
    }

    static QueueBuilder<String> queue(String path, QueueConsumer<String> consumer) {
        QueueSerializer<String> serializer = new QueueSerializer<>() {
            public byte[] serialize(String item) { return bytes(item); }
            public String deserialize(byte[] data) { return text(data); }
        };
        return QueueBuilder.builder(client, consumer, serializer, path).lockPath(path + "-locks").putInBackground(false);
    }

    static byte[] bytes(String text) {
        return text.getBytes(StandardCharsets.UTF_8);
    }

    static String text(byte[] data) {
        return new String(data, StandardCharsets.UTF_8);
    }
}

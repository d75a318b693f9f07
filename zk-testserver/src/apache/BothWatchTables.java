import java.io.PrintWriter;
import org.apache.zookeeper.server.watch.WatchManager;

/** The stock watch manager, except that wchp and wchc list child watches after the data watches. */
public class BothWatchTables extends WatchManager {
    // A tree makes its table of data watches and then, on the same thread, that of child watches.
    private static final ThreadLocal<BothWatchTables> unpaired = new ThreadLocal<>();
    private volatile BothWatchTables childTable;

    public BothWatchTables() {
        BothWatchTables dataTable = unpaired.get();
        unpaired.set(dataTable == null ? this : null);
        if (dataTable != null) {
            dataTable.childTable = this;
        }
    }

    @Override
    public void dumpWatches(PrintWriter out, boolean byPath) {
        super.dumpWatches(out, byPath);
        if (childTable != null) {
            childTable.dumpWatches(out, byPath);
        }
    }
}

package io.lazyfree.programs;

import ai.rapids.cudf.ColumnVector;
import ai.rapids.cudf.GroupByAggregation;
import ai.rapids.cudf.HostColumnVector;
import ai.rapids.cudf.OrderByArg;
import ai.rapids.cudf.Rmm;
import ai.rapids.cudf.Scalar;
import ai.rapids.cudf.Table;
import java.util.Random;
import java.util.concurrent.ExecutionException;

/** Filters, groups and sorts a table on four threads: {@code MODE}, RMM's 0 for no pool or 8 for the driver's. */
public final class CudfQueries {
    private static final int QUERIES = 400;
    private static final int THREADS = 4;
    private static final int ROWS = 4_000_000;
    private static final int VALUES = 1000;

    private CudfQueries() {}

    /** Prints the checksum of the answers, and the time that they took. */
    public static void main(String[] arguments) throws InterruptedException, ExecutionException {
        Rmm.initialize(Integer.parseInt(arguments[0]), null, 8L << 30);
        Random random = new Random(1);
        try (ColumnVector keys = ColumnVector.fromInts(random.ints(ROWS, 0, 100_000).toArray());
                ColumnVector values = ColumnVector.fromLongs(random.longs(ROWS, 0, VALUES).toArray());
                Table table = new Table(keys, values)) {
            // The first query loads the kernels.
            query(table, VALUES);
            Timed.run(QUERIES, THREADS, query -> query(table, 1 + new Random(query * 7919L).nextInt(VALUES)));
        }
    }

    private static long query(Table table, long below) {
        try (Scalar bound = Scalar.fromLong(below);
                ColumnVector mask = table.getColumn(1).lessThan(bound);
                Table chosen = table.filter(mask);
                Table sums = chosen.groupBy(0).aggregate(GroupByAggregation.sum().onColumn(1));
                Table sorted = sums.orderBy(OrderByArg.desc(1), OrderByArg.asc(0));
                ColumnVector top = sorted.getColumn(0).subVector(0, 100);
                HostColumnVector keys = top.copyToHost();
                Scalar total = sorted.getColumn(1).sum()) {
            long hash = total.getLong();
            for (int row = 0; row < keys.getRowCount(); row++) {
                hash = 31 * hash + keys.getInt(row);
            }
            return hash;
        }
    }
}

// Prints what the JDBC driver learns from the server at a URL. See tests/test_drivers.py.

import java.math.BigDecimal;
import java.sql.*;
import java.time.*;
import java.util.*;

public class Jdbc {
    static final String SCHEMA = """
        CREATE SCHEMA shop;
        CREATE TABLE shop.items (
            id serial PRIMARY KEY, name varchar(20) NOT NULL DEFAULT 'none', price numeric(8, 2),
            sold boolean, weight float8, picture bytea, day date, opens time, seen timestamp,
            added timestamptz, code uuid, tags text[], extra jsonb);
        CREATE TABLE shop."Stock" (shelf smallint, item bigint, grade char(2), PRIMARY KEY (item, shelf));
        CREATE VIEW shop.cheap AS SELECT id, name FROM shop.items WHERE price < 5;
        CREATE MATERIALIZED VIEW shop.totals AS SELECT name, count(*) FROM shop.items GROUP BY name;
        CREATE FUNCTION shop.twice(n int) RETURNS int LANGUAGE sql AS 'SELECT n * 2';
        COMMENT ON TABLE shop.items IS 'What we sell';
        COMMENT ON COLUMN shop.items.price IS 'In euros'
        """;

    public static void main(String[] arguments) throws SQLException {
        try (Connection connection = DriverManager.getConnection(arguments[0])) {
            connection.createStatement().execute(SCHEMA);
            values(connection);
            batches(connection);
            transactions(connection);
            metadata(connection.getMetaData());
        }
        System.out.println("done");
    }

    static void values(Connection connection) throws SQLException {
        Object[] row = {
            "it's 🧊", new BigDecimal("2.505"), true, 1e-300, new byte[] {0, -1},
            LocalDate.of(1969, 12, 31), LocalTime.of(23, 59, 1), LocalDateTime.of(2026, 1, 2, 3, 4),
            OffsetDateTime.parse("2026-07-01T12:00:00.5+09:00"), new UUID(-1, 5),
            connection.createArrayOf("text", new String[] {"a b", null}), "{\"b\": 1, \"a\": []}",
        };
        PreparedStatement insert = connection.prepareStatement(
            "INSERT INTO shop.items VALUES (DEFAULT" + ", ?".repeat(row.length) + "::jsonb)",
            Statement.RETURN_GENERATED_KEYS);
        for (int i = 0; i < row.length; i++) {
            insert.setObject(i + 1, row[i]);
        }
        insert.executeUpdate();
        print("generated", insert.getGeneratedKeys(), "id");

        // From its sixth run, the driver prepares a statement by name and reads binary values.
        PreparedStatement select = connection.prepareStatement("SELECT * FROM shop.items WHERE id = ?");
        System.out.println("parameter " + select.getParameterMetaData().getParameterTypeName(1));
        for (int run = 0; run < 7; run++) {
            select.setInt(1, 1);
            print("row", select.executeQuery());
        }

        // Frazil does not say which table a result's column comes from, so these come from none.
        ResultSetMetaData columns = connection
            .prepareStatement("SELECT * FROM shop.items UNION ALL SELECT * FROM shop.items").getMetaData();
        for (int i = 1; i <= columns.getColumnCount(); i++) {
            System.out.println(List.of(
                columns.getColumnLabel(i), columns.getColumnTypeName(i), columns.getColumnType(i),
                columns.getPrecision(i), columns.getScale(i)));
        }
    }

    static void batches(Connection connection) throws SQLException {
        PreparedStatement insert = connection.prepareStatement("INSERT INTO shop.\"Stock\" VALUES (?, ?)");
        for (int[] shelves : new int[][] {{1, 2, 3, 4, 5, 6, 7}, {8, 1, 9}}) {
            for (int shelf : shelves) {
                insert.setInt(1, shelf);
                insert.setLong(2, 1);
                insert.addBatch();
            }
            try {
                System.out.println("batch " + Arrays.toString(insert.executeBatch()));
            } catch (BatchUpdateException error) {
                System.out.println("batch " + error.getSQLState());
            }
        }
    }

    static void transactions(Connection connection) throws SQLException {
        connection.setSchema("shop");
        connection.setTransactionIsolation(Connection.TRANSACTION_SERIALIZABLE);
        connection.setAutoCommit(false);
        Statement statement = connection.createStatement();
        System.out.println("updated " + statement.executeUpdate("UPDATE \"Stock\" SET grade = 'A'"));
        Savepoint savepoint = connection.setSavepoint();
        statement.executeUpdate("DELETE FROM \"Stock\"");
        connection.rollback(savepoint);
        statement.setFetchSize(2);
        print("fetched", statement.executeQuery("SELECT * FROM \"Stock\" ORDER BY shelf"));
        connection.commit();
        connection.setAutoCommit(true);
        System.out.println(List.of(
            connection.getSchema(), connection.getTransactionIsolation(), connection.isValid(30)));
    }

    static void metadata(DatabaseMetaData catalog) throws SQLException {
        System.out.println(List.of(
            catalog.getDatabaseProductName(), catalog.getDatabaseMajorVersion(),
            catalog.getMaxColumnNameLength(), catalog.getMaxColumnsInIndex(),
            catalog.getSQLKeywords().contains("ilike")));
        print("schema", catalog.getSchemas(null, "sho_"));
        String[] kinds = {"TABLE", "VIEW", "MATERIALIZED VIEW", "INDEX", "SEQUENCE"};
        print("table", catalog.getTables(null, "shop", "%", kinds));
        for (String table : List.of("items", "Stock", "cheap", "totals")) {
            print("column", catalog.getColumns(null, "shop", table, "%"));
            print("foreign key", catalog.getImportedKeys(null, "shop", table));
        }
        for (String table : List.of("items", "Stock")) {
            print("primary key", catalog.getPrimaryKeys(null, "shop", table));
            print("row identifier", catalog.getBestRowIdentifier(null, "shop", table, 0, true));
            print("index", catalog.getIndexInfo(null, "shop", table, false, true),
                "INDEX_NAME", "NON_UNIQUE", "ORDINAL_POSITION", "COLUMN_NAME", "ASC_OR_DESC");
        }
        print("function", catalog.getFunctions(null, "shop", "%"), "FUNCTION_NAME", "FUNCTION_TYPE");
        print("argument", catalog.getFunctionColumns(null, "shop", "twice", "%"), "COLUMN_NAME", "TYPE_NAME");
        print("user type", catalog.getUDTs(null, "shop", "%", new int[] {Types.DISTINCT}));

        // Postgres has many more types, so these stand for them.
        Set<String> wanted = Set.of("bool", "int4", "serial", "numeric", "varchar", "timestamptz", "jsonb", "_text");
        Map<String, List<Integer>> found = new TreeMap<>();
        for (ResultSet types = catalog.getTypeInfo(); types.next(); ) {
            found.put(types.getString("TYPE_NAME"), List.of(types.getInt("DATA_TYPE"), types.getInt("PRECISION")));
        }
        found.keySet().retainAll(wanted);
        System.out.println("types " + found);
    }

    /** Prints the named columns of each row, or all of them. */
    static void print(String label, ResultSet rows, String... names) throws SQLException {
        while (rows.next()) {
            Object[] cells = new Object[names.length > 0 ? names.length : rows.getMetaData().getColumnCount()];
            for (int i = 0; i < cells.length; i++) {
                cells[i] = names.length > 0 ? rows.getObject(names[i]) : rows.getObject(i + 1);
            }
            System.out.println(label + " " + Arrays.deepToString(cells));
        }
    }
}

import java.io.BufferedInputStream;
import java.io.InputStream;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import scala.collection.JavaConverters;
import za.co.absa.cobrix.cobol.parser.Copybook;
import za.co.absa.cobrix.cobol.parser.CopybookParser;
import za.co.absa.cobrix.cobol.parser.ast.Group;
import za.co.absa.cobrix.cobol.parser.ast.Primitive;
import za.co.absa.cobrix.cobol.parser.ast.Statement;

/**
 * Decodes every field of the file `data` with Cobrix, and writes nothing. It reads the file twice,
 * and prints the number of values and the nanoseconds of the second, warm, pass.
 */
public class Decode {
    public static void main(String[] arguments) throws Exception {
        String text = Files.readString(Path.of("layout"));
        Copybook copybook = CopybookParser.parseSimple(
            text, false, false, CopybookParser.parseSimple$default$4(), false);
        List<Primitive> fields = new ArrayList<>();
        collect(copybook.ast(), fields);
        decode(fields, copybook.getRecordSize());
        long start = System.nanoTime();
        long values = decode(fields, copybook.getRecordSize());
        System.out.println(values + " " + (System.nanoTime() - start));
    }

    static void collect(Group group, List<Primitive> fields) {
        for (Statement child : JavaConverters.seqAsJavaList(group.children())) {
            if (child instanceof Group inner) {
                collect(inner, fields);
            } else {
                fields.add((Primitive) child);
            }
        }
    }

    static long decode(List<Primitive> fields, int size) throws Exception {
        long values = 0;
        byte[] record = new byte[size];
        try (InputStream in = new BufferedInputStream(Files.newInputStream(Path.of("data")), 1 << 18)) {
            while (in.readNBytes(record, 0, size) == size) {
                for (Primitive field : fields) {
                    if (field.decodeTypeValue(field.binaryProperties().offset(), record) != null) {
                        values++;
                    }
                }
            }
        }
        return values;
    }
}

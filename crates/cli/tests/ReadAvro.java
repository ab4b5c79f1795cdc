import java.time.Duration;
import java.util.List;
import java.util.Map;
import org.apache.avro.Conversions;
import org.apache.avro.Schema;
import org.apache.avro.data.TimeConversions;
import org.apache.avro.generic.GenericData;
import org.apache.avro.generic.GenericDatumReader;
import org.apache.avro.io.DecoderFactory;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;

/**
 * Prints the first value of each topic, which is a bare datum, as Apache Avro reads it with the
 * schema in its header.
 */
public class ReadAvro {
    public static void main(String[] arguments) throws Exception {
        var data = new GenericData();
        List.of(
            new Conversions.DecimalConversion(),
            new Conversions.UUIDConversion(),
            new TimeConversions.DateConversion(),
            new TimeConversions.TimeMicrosConversion(),
            new TimeConversions.TimestampMicrosConversion(),
            new TimeConversions.LocalTimestampMicrosConversion()
        ).forEach(data::addLogicalTypeConversion);
        Map<String, Object> settings = Map.of(
            "bootstrap.servers", arguments[0],
            "isolation.level", "read_committed",
            "auto.offset.reset", "earliest");
        try (var consumer = new KafkaConsumer<>(
                settings, new ByteArrayDeserializer(), new ByteArrayDeserializer())) {
            for (var topic : List.of(arguments).subList(1, arguments.length)) {
                consumer.assign(List.of(new TopicPartition(topic, 0)));
                var record = consumer.poll(Duration.ofSeconds(60)).iterator().next();
                var header = record.headers().lastHeader("ValueRecordSchema");
                var schema = new Schema.Parser().parse(new String(header.value(), "UTF-8"));
                var decoder = DecoderFactory.get().binaryDecoder(record.value(), null);
                Object datum = new GenericDatumReader<>(schema, schema, data).read(null, decoder);
                System.out.println(datum + (decoder.isEnd() ? "" : " and more"));
            }
        }
    }
}

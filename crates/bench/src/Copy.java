import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.consumer.OffsetAndMetadata;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/**
 * A transactional consume-and-produce loop. It copies between the two topics that the file `job`
 * names, for as long as that file exists, so one JVM stays warm across rounds.
 */
public class Copy {
    static final Path JOB = Path.of("job");
    /** Kafka Streams' default for exactly-once. */
    static final long COMMIT_NANOS = 100_000_000;

    public static void main(String[] arguments) throws Exception {
        while (true) {
            if (Files.exists(JOB)) {
                String[] topics = Files.readString(JOB).split(" ");
                copy(arguments[0], topics[0], topics[1]);
            }
            Thread.sleep(50);
        }
    }

    static void copy(String brokers, String from, String to) {
        Map<String, Object> reading = Map.of("bootstrap.servers", brokers, "group.id", to,
            "enable.auto.commit", false, "isolation.level", "read_committed",
            "auto.offset.reset", "earliest", "max.poll.records", 5000);
        Map<String, Object> writing = Map.of("bootstrap.servers", brokers, "transactional.id", to,
            "batch.size", 1_000_000, "linger.ms", 5, "compression.type", "lz4");
        try (var consumer = new KafkaConsumer<>(
                 reading, new ByteArrayDeserializer(), new ByteArrayDeserializer());
             var producer = new KafkaProducer<>(
                 writing, new ByteArraySerializer(), new ByteArraySerializer())) {
            producer.initTransactions();
            consumer.subscribe(List.of(from));
            while (Files.exists(JOB)) {
                var offsets = new HashMap<TopicPartition, OffsetAndMetadata>();
                producer.beginTransaction();
                for (long start = System.nanoTime(); System.nanoTime() - start < COMMIT_NANOS; ) {
                    var records = consumer.poll(Duration.ofMillis(20));
                    for (var it : records) {
                        producer.send(new ProducerRecord<>(
                            to, null, it.timestamp(), it.key(), it.value(), it.headers()));
                    }
                    offsets.putAll(records.nextOffsets());
                }
                if (!offsets.isEmpty()) {
                    producer.sendOffsetsToTransaction(offsets, consumer.groupMetadata());
                }
                producer.commitTransaction();
            }
        }
    }
}

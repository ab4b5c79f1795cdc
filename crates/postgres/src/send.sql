-- waybill.send(topic, key, value [, headers] [, partition] [, transactional]) has waybill publish a
-- message if, and only if, the calling transaction commits. This script can be run again.
CREATE SCHEMA IF NOT EXISTS waybill;
GRANT USAGE ON SCHEMA waybill TO PUBLIC;

CREATE OR REPLACE FUNCTION waybill.send(
    topic text, key bytea, value bytea,
    headers jsonb DEFAULT NULL, partition integer DEFAULT NULL, transactional boolean DEFAULT true
) RETURNS pg_lsn LANGUAGE plpgsql SET search_path = pg_catalog AS $$
DECLARE
    max_bytes CONSTANT integer := MAX_BYTES;
    pairs jsonb := coalesce(nullif(headers, 'null'), '[]');
    content bytea;
BEGIN
    IF topic IS NULL OR topic !~ '^[A-Za-z0-9._-]{1,249}$' OR topic IN ('.', '..') THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('waybill.send: %L cannot name a Kafka topic', left(topic, 300)),
            HINT = 'Use 1 to 249 letters, digits, dots, underscores and hyphens.';
    ELSIF partition < 0 OR transactional IS NULL THEN
        RAISE invalid_parameter_value USING
            MESSAGE = 'waybill.send: partition cannot be negative, nor transactional null';
    END IF;

    IF jsonb_typeof(pairs) = 'object' THEN
        SELECT coalesce(jsonb_agg(jsonb_build_array(h.key, h.value)), '[]') INTO pairs
        FROM jsonb_each(pairs) h;
    END IF;
    IF jsonb_typeof(pairs) <> 'array' OR pairs <> '[]' AND EXISTS (
        SELECT FROM jsonb_array_elements(pairs) pair
        WHERE jsonb_typeof(pair -> 0) IS DISTINCT FROM 'string'
            OR pair -> 1 IS NULL OR pair -> 2 IS NOT NULL OR pair ->> 0 ILIKE 'waybill.%'
    ) THEN
        RAISE invalid_parameter_value USING MESSAGE = 'waybill.send: these are not headers',
            HINT = 'Pass an object, or an array of [name, value] pairs. '
                'Names that start with "waybill." are reserved.';
    END IF;

    content := convert_to(jsonb_build_object(
        'version', 1, 'topic', topic, 'partition', partition, 'headers', pairs,
        'key', length(key), 'value', length(value)
    )::text || E'\n', 'UTF8') || coalesce(key, '') || coalesce(value, '');
    IF length(content) > max_bytes THEN
        RAISE program_limit_exceeded USING
            MESSAGE = format('waybill.send: the message has %s bytes, over the limit of %s',
                length(content), max_bytes),
            HINT = 'If the topic accepts larger messages, define the function again with '
                '"waybill sql --max-bytes".';
    END IF;

    -- Assign a transaction id: without one, the commit does not flush the log at once.
    PERFORM pg_current_xact_id();
    RETURN pg_logical_emit_message(transactional, 'waybill', content);
END $$;

CREATE OR REPLACE FUNCTION waybill.send(
    topic text, key text, value bytea,
    headers jsonb DEFAULT NULL, partition integer DEFAULT NULL, transactional boolean DEFAULT true
) RETURNS pg_lsn LANGUAGE sql SET search_path = pg_catalog AS $$
    SELECT waybill.send($1, convert_to($2, 'UTF8'), $3, $4, $5, $6)
$$;

CREATE OR REPLACE FUNCTION waybill.send(
    topic text, key text, value text,
    headers jsonb DEFAULT NULL, partition integer DEFAULT NULL, transactional boolean DEFAULT true
) RETURNS pg_lsn LANGUAGE sql SET search_path = pg_catalog AS $$
    SELECT waybill.send($1, convert_to($2, 'UTF8'), convert_to($3, 'UTF8'), $4, $5, $6)
$$;

CREATE OR REPLACE FUNCTION waybill.send(
    topic text, key text, value jsonb,
    headers jsonb DEFAULT NULL, partition integer DEFAULT NULL, transactional boolean DEFAULT true
) RETURNS pg_lsn LANGUAGE sql SET search_path = pg_catalog AS $$
    SELECT waybill.send($1, convert_to($2, 'UTF8'), convert_to($3::text, 'UTF8'), $4, $5, $6)
$$;

CREATE OR REPLACE FUNCTION waybill.send(
    topic text, key text, value json,
    headers jsonb DEFAULT NULL, partition integer DEFAULT NULL, transactional boolean DEFAULT true
) RETURNS pg_lsn LANGUAGE sql SET search_path = pg_catalog AS $$
    SELECT waybill.send($1, convert_to($2, 'UTF8'), convert_to($3::text, 'UTF8'), $4, $5, $6)
$$;

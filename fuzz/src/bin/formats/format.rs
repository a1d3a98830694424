//! The readers, under the names by which they know each other, and one message through each.

#[path = "../../../../connectors/src/format/csv.rs"]
mod csv;
#[path = "../../../../connectors/src/format/json/mod.rs"]
mod json;
#[path = "../../../../connectors/src/format/json_writer.rs"]
mod json_writer;
#[path = "../../../../connectors/src/format/protobuf/read.rs"]
mod protobuf;
#[path = "../../../../connectors/src/format/reading.rs"]
mod reading;
#[path = "../../../../connectors/src/format/zigzag.rs"]
mod zigzag;

#[path = "../../../../connectors/src/format/avro"]
mod avro {
    pub mod read;
    pub mod schema;
}

use std::sync::LazyLock;

use frazil_fuzz::SCHEMA;
use frazil_types::Column;
use prost_reflect::{DescriptorPool, DynamicMessage, MessageDescriptor};

use self::avro::schema::{Maps, Parsed};
use self::json::{EpochUnit, JsonDecoder};
use self::reading::{Carrier, Fault};
use crate::OptionReader;

/// Each of a union's types comes after one byte, so that a short input reaches any.
const AVRO: &str = r#"{"type": "record", "name": "node", "fields": [{"name": "a", "type": [
    "null", "boolean", "float", "double", "string", "node",
    {"type": "enum", "name": "e", "symbols": ["x", "y"]},
    {"type": "array", "items": ["null", "long", "node"]}, {"type": "map", "values": "node"},
    {"type": "int", "logicalType": "date"}, {"type": "long", "logicalType": "timestamp-millis"},
    {"type": "bytes", "logicalType": "decimal", "precision": 10, "scale": 2},
    {"type": "fixed", "name": "span", "size": 12, "logicalType": "duration"}]},
    {"name": "b", "type": ["null", {"type": "long", "logicalType": "time-micros"},
        {"type": "bytes", "logicalType": "big-decimal"}, {"type": "string", "logicalType": "uuid"}]}]}"#;

const PROTOBUF: &str = r#"syntax = "proto3";
    import "google/protobuf/timestamp.proto"; import "google/protobuf/duration.proto";
    import "google/protobuf/wrappers.proto"; import "google/protobuf/struct.proto";
    enum Kind { X = 0; Y = 1; }
    message Node {
        int32 a = 1; uint64 b = 2; float c = 3; string d = 4; bytes e = 5; Kind f = 6; Node g = 7;
        repeated sint64 h = 8; map<int32, Node> i = 9; google.protobuf.Timestamp j = 10;
        google.protobuf.Duration k = 11; google.protobuf.DoubleValue l = 12;
        google.protobuf.Value m = 13; oneof choice { bool n = 14; fixed32 o = 15; }
    }"#;

static AVRO_SCHEMA: LazyLock<(Parsed, Vec<Column>)> = LazyLock::new(|| {
    let schema = Parsed::new(AVRO, &[]).expect("it parses");
    let columns = schema.columns(schema.record().expect("it is one"), Maps::Map, &[]);
    (schema, columns)
});

static PROTOBUF_TYPE: LazyLock<(MessageDescriptor, Vec<Column>)> = LazyLock::new(|| {
    let file = protox_parse::parse("node.proto", PROTOBUF).expect("it parses");
    let mut pool = DescriptorPool::global();
    pool.add_file_descriptor_proto(file).expect("its imports are known");
    let ty = pool.get_message_by_name("Node").expect("it is declared");
    (ty.clone(), protobuf::columns(&ty, &[]))
});

/// The first line is a header, if it can be one.
pub fn read_csv(bytes: &[u8]) {
    let mut options = OptionReader::new(&Default::default());
    let mut csv = csv::Csv::new(&mut options, Carrier::Files).expect("it needs no option");
    csv.set_columns(&SCHEMA.1);
    let lines = Vec::from_iter(bytes.split_inclusive(|byte| *byte == b'\n').map(<[u8]>::to_vec));
    drop(csv.choose_header(&lines[..lines.len().min(2)]));
    let mut records = csv.records();
    for line in &lines {
        records.goes_on_after(line);
        decode(&SCHEMA.1, |json| csv.write_json(line, json));
    }
}

pub fn read_avro(bytes: &[u8]) {
    decode(&AVRO_SCHEMA.1, |json| avro::read::as_json(&AVRO_SCHEMA.0, bytes, json));
}

pub fn read_protobuf(bytes: &[u8]) {
    if let Ok(message) = DynamicMessage::decode(PROTOBUF_TYPE.0.clone(), bytes) {
        decode(&PROTOBUF_TYPE.1, |json| protobuf::as_json(&message, json));
    }
}

/// What a reader spells must be JSON, whether or not its values fit the columns.
fn decode(columns: &[Column], spell: impl FnOnce(&mut Vec<u8>) -> Result<(), Fault>) {
    let mut json = Vec::new();
    if spell(&mut json).is_ok() {
        serde_json::from_slice::<&serde_json::value::RawValue>(&json).expect("it is JSON");
        let mut decoder = JsonDecoder::new(columns, EpochUnit::BySize, false);
        let taken = usize::from(decoder.push(&json).is_ok());
        assert_eq!(decoder.finish().map(|batch| batch.len()), Ok(taken));
    }
}

//! Avro's longs, which Confluent's Protobuf framing uses too.

use super::Fault;

pub fn read_zigzag(input: &mut &[u8]) -> Result<i64, Fault> {
    let mut bits = 0_u64;
    for shift in (0..64).step_by(7) {
        let byte = *input.split_off_first().ok_or("message ends too soon")?;
        bits |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Ok((bits >> 1).cast_signed() ^ -(bits & 1).cast_signed());
        }
    }
    Err("an integer is too long".into())
}

pub fn write_zigzag(value: i64, out: &mut Vec<u8>) {
    let mut bits = ((value << 1) ^ (value >> 63)).cast_unsigned();
    while bits >= 0x80 {
        out.push(bits as u8 | 0x80);
        bits >>= 7;
    }
    out.push(bits as u8);
}

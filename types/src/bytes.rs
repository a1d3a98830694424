//! Equality of short byte strings, for loops that test one or more for each row.

/// As `a == b`. That calls `memcmp`, which costs more than to compare the two ends of a short string.
#[inline(always)]
pub fn are_same_bytes(a: &[u8], b: &[u8]) -> bool {
    #[inline(always)]
    fn have_same_ends<const N: usize>(a: &[u8], b: &[u8]) -> bool {
        a.first_chunk::<N>() == b.first_chunk() && a.last_chunk::<N>() == b.last_chunk()
    }
    match a.len() {
        length if length != b.len() => false,
        4..8 => have_same_ends::<4>(a, b),
        8..16 => have_same_ends::<8>(a, b),
        16..=32 => have_same_ends::<16>(a, b),
        _ => a == b,
    }
}

//! Finds the name that a user most likely meant, for the hint of an error.

/// The known name that is fewest edits from `given`, unless over half of it would have to change.
pub fn nearest_name<'a>(given: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let given = given.to_lowercase();
    let length = given.chars().count();
    known
        .into_iter()
        .filter(|name| length <= 2 * name.len())
        .map(|name| (strsim::osa_distance(&given, &name.to_lowercase()), name))
        .filter(|(edits, name)| 2 * edits <= length.max(name.chars().count()))
        .min_by_key(|(edits, _)| *edits)
        .map(|(_, name)| name)
}

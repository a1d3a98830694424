//! From the keys of an object to columns.
//!
//! A producer nearly always writes its keys in one order and one style. So the bytes between two
//! values, such as `, "price": `, are remembered for each place in the object. If they come again,
//! one comparison stands for parsing, unescaping and looking up the key.

use foldhash::HashMap;
use frazil_types::Column;

use super::scanner::{Scanner, SyntaxError};

/// Bounds on what is remembered, against objects that use their keys as data.
const MAX_PLACES: usize = 2048;
const MAX_LEAD_BYTES: usize = 256;

/// The column that a key names. That of an unknown key is past the last.
#[derive(Clone, Copy, Default)]
pub struct Target {
    pub column: usize,
    pub exact: bool,
}

/// What came before the value at one place of an earlier object.
#[derive(Default)]
struct Lead {
    bytes: Vec<u8>,
    target: Target,
}

pub struct Keys {
    exact: HashMap<String, usize>,
    folded: HashMap<String, usize>,
    leads: Vec<Lead>,
    unescaped: String,
    lowercase: String,
}

impl Keys {
    pub fn new(columns: &[Column]) -> Self {
        // In reverse, so that the first of two columns that fold alike is kept.
        let names = || columns.iter().map(|column| column.name.as_str()).enumerate().rev();
        Self {
            exact: names().map(|(index, name)| (name.to_owned(), index)).collect(),
            folded: names().map(|(index, name)| (fold(name).collect(), index)).collect(),
            leads: Vec::new(),
            unescaped: String::new(),
            lowercase: String::new(),
        }
    }

    /// Moves to the object's value number `place`, or past its end if it has no more.
    #[inline(always)]
    pub fn next(
        &mut self,
        scanner: &mut Scanner<'_>,
        place: usize,
    ) -> Result<Option<Target>, SyntaxError> {
        if let Some(lead) = self.leads.get(place)
            && scanner.eat_again(&lead.bytes)
        {
            return Ok(Some(lead.target));
        }
        if place > 0 && scanner.eat(b"}") {
            return Ok(None);
        }
        self.parse(scanner, place)
    }

    fn parse(
        &mut self,
        scanner: &mut Scanner<'_>,
        place: usize,
    ) -> Result<Option<Target>, SyntaxError> {
        let before = scanner.rest();
        if place == 0 {
            scanner.expect(b'{', "an object")?;
        }
        if scanner.eat_mark(b'}') {
            return Ok(None);
        }
        if place > 0 {
            scanner.expect(b',', "',' or '}'")?;
        }
        let key = scanner.key()?.content(scanner.text(), &mut self.unescaped);
        let target = match self.exact.get(key) {
            Some(&column) => Target { column, exact: true },
            None => {
                self.lowercase.clear();
                self.lowercase.extend(fold(key));
                let column = self.folded.get(&self.lowercase).copied().unwrap_or(usize::MAX);
                Target { column, exact: false }
            }
        };
        scanner.skip_whitespace();
        self.remember(place, &before[..before.len() - scanner.rest().len()], target);
        Ok(Some(target))
    }

    fn remember(&mut self, place: usize, bytes: &[u8], target: Target) {
        if bytes.len() > MAX_LEAD_BYTES {
            return;
        }
        if place == self.leads.len() && place < MAX_PLACES {
            self.leads.push(Lead::default());
        }
        if let Some(lead) = self.leads.get_mut(place) {
            bytes.clone_into(&mut lead.bytes);
            lead.target = target;
        }
    }
}

fn fold(name: &str) -> impl Iterator<Item = char> {
    name.chars().flat_map(char::to_lowercase)
}

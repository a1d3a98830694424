//! Translates a Postgres regular expression into the syntax of the `regex` crate.
//!
//! The two look alike and differ in many small ways: in Postgres `.` matches a newline, `\b` is a
//! backspace, and under collation C letter case and `\w` know only ASCII. So each element is parsed
//! and written afresh. What needs backtracking, such as `\1`, is refused.

use frazil_types::{Error, Result, SqlState};
use regex::Regex;

use super::invalid_parameter;
use crate::value::FromText;

const MAX_REPETITIONS: u32 = 255;

#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Flags {
    pub global: bool,
    any_case: bool,
    literal: bool,
    /// `.` and `[^a]` do not match a newline.
    stop_at_newline: bool,
    /// `^` and `$` match beside a newline.
    anchor_at_newline: bool,
}

impl Flags {
    pub const NONE: Self = Self {
        global: false,
        any_case: false,
        literal: false,
        stop_at_newline: false,
        anchor_at_newline: false,
    };
    pub const ANY_CASE: Self = Self { any_case: true, ..Self::NONE };

    fn with(mut self, letters: &str, unknown: impl Fn(char) -> Error) -> Result<Self> {
        for letter in letters.chars() {
            match letter {
                'g' => self.global = true,
                'i' | 'c' => self.any_case = letter == 'i',
                'q' => self.literal = true,
                'm' | 'n' | 'p' | 's' | 'w' => {
                    self.stop_at_newline = "mnp".contains(letter);
                    self.anchor_at_newline = "mnw".contains(letter);
                }
                't' => {}
                'b' | 'e' | 'x' => return Err(unsupported(&format!("option \"{letter}\""))),
                _ => return Err(unknown(letter)),
            }
        }
        Ok(self)
    }
}

impl FromText for Flags {
    fn from_text(letters: &str) -> Result<Self> {
        Self::NONE.with(letters, |letter| {
            invalid_parameter(format!("invalid regular expression option: \"{letter}\""))
        })
    }
}

pub(crate) fn compile(pattern: &str, flags: Flags) -> Result<Regex> {
    let mut translator = Translator { rest: pattern, flags, out: String::new() };
    translator.options()?;
    translator.pattern()?;
    Regex::new(&translator.out).map_err(|_| invalid("regular expression is too complex"))
}

fn invalid(reason: &str) -> Error {
    Error::new(SqlState::InvalidRegularExpression, format!("invalid regular expression: {reason}"))
}

fn invalid_escape() -> Error {
    invalid("invalid escape \\ sequence")
}

fn unbalanced_brackets() -> Error {
    invalid("brackets [] not balanced")
}

fn unsupported(construct: &str) -> Error {
    Error::unsupported(format_args!("{construct} in a regular expression"))
}

/// A character, a class of them, or a place between two; the last two in the crate's syntax.
enum Element {
    Character(char),
    Class(String),
    Place(&'static str),
}

struct Translator<'a> {
    rest: &'a str,
    flags: Flags,
    out: String,
}

impl<'a> Translator<'a> {
    fn next(&mut self) -> Option<char> {
        let next = self.rest.chars().next()?;
        self.rest = &self.rest[next.len_utf8()..];
        Some(next)
    }

    fn eat(&mut self, prefix: &str) -> bool {
        self.rest.strip_prefix(prefix).map(|rest| self.rest = rest).is_some()
    }

    fn take_while(&mut self, most: usize, test: impl Fn(&u8) -> bool) -> &'a str {
        let length = self.rest.bytes().take(most).take_while(test).count();
        let (taken, rest) = self.rest.split_at(length);
        self.rest = rest;
        taken
    }

    /// Reads the prefixes that set flags, such as `(?i)`.
    fn options(&mut self) -> Result<()> {
        self.flags.literal = self.flags.literal || self.eat("***=");
        if self.flags.literal {
            return Ok(());
        }
        self.eat("***:");
        let after = self.rest.strip_prefix("(?");
        if after.is_some_and(|after| after.starts_with(char::is_alphabetic)) && self.eat("(?") {
            let invalid = || invalid("invalid embedded option");
            let letters = self.take_while(usize::MAX, |&b| b.is_ascii_alphabetic() && b != b'g');
            self.flags = self.flags.with(letters, |_| invalid())?;
            if !self.eat(")") {
                return Err(invalid());
            }
        }
        Ok(())
    }

    fn pattern(&mut self) -> Result<()> {
        let unbalanced = || invalid("parentheses () not balanced");
        let (mut depth, mut repeatable) = (0_usize, false);
        while let Some(c) = self.next() {
            let is_bound = c == '{' && self.rest.starts_with(|c: char| c.is_ascii_digit());
            repeatable = match c {
                _ if self.flags.literal => self.write(Element::Character(c)),
                '(' => {
                    depth += 1;
                    self.open_group()?;
                    false
                }
                ')' => {
                    depth = depth.checked_sub(1).ok_or_else(unbalanced)?;
                    self.out.push(')');
                    true
                }
                _ if is_bound || "*+?".contains(c) => {
                    if !repeatable {
                        return Err(invalid("quantifier operand invalid"));
                    }
                    self.quantifier(c)?;
                    false
                }
                _ => {
                    let element = self.element(c)?;
                    self.write(element)
                }
            };
        }
        if depth == 0 { Ok(()) } else { Err(unbalanced()) }
    }

    fn open_group(&mut self) -> Result<()> {
        if ["?=", "?!", "?<=", "?<!"].iter().any(|prefix| self.rest.starts_with(prefix)) {
            return Err(unsupported("lookahead or lookbehind"));
        }
        if self.eat("?#") {
            return Err(unsupported("a comment"));
        }
        let opening = if self.eat("?:") { "(?:" } else { "(" };
        self.out.push_str(opening);
        Ok(())
    }

    fn quantifier(&mut self, first: char) -> Result<()> {
        self.out.push(first);
        if first == '{' {
            let invalid_count = || invalid("invalid repetition count(s)");
            let bounds = self.take_while(usize::MAX, |&b| b.is_ascii_digit() || b == b',');
            if self.rest.is_empty() {
                return Err(invalid("braces {} not balanced"));
            }
            let (least, most) = bounds.split_once(',').unwrap_or((bounds, bounds));
            let least: u32 = least.parse().map_err(|_| invalid_count())?;
            let most = if most.is_empty() { Ok(MAX_REPETITIONS) } else { most.parse() };
            if !most.is_ok_and(|most| least <= most && most <= MAX_REPETITIONS) || !self.eat("}") {
                return Err(invalid_count());
            }
            self.out.extend([bounds, "}"]);
        }
        if self.eat("?") {
            self.out.push('?');
        }
        Ok(())
    }

    fn element(&mut self, first: char) -> Result<Element> {
        let Flags { stop_at_newline, anchor_at_newline, .. } = self.flags;
        Ok(match first {
            '|' => Element::Place("|"),
            '^' => Element::Place(if anchor_at_newline { "(?m:^)" } else { "^" }),
            '$' => Element::Place(if anchor_at_newline { "(?m:$)" } else { "$" }),
            '.' => Element::Class(if stop_at_newline { "." } else { "(?s:.)" }.into()),
            '[' if self.eat("[:<:]]") => Element::Place(r"(?-u:\b{start})"),
            '[' if self.eat("[:>:]]") => Element::Place(r"(?-u:\b{end})"),
            '[' => Element::Class(self.bracket()?),
            '\\' => self.escape()?,
            other => Element::Character(other),
        })
    }

    /// Gives whether a quantifier may follow.
    fn write(&mut self, element: Element) -> bool {
        match &element {
            Element::Character(c) => self.out.push_str(&self.range(*c, *c)),
            Element::Class(class) => self.out.push_str(class),
            Element::Place(place) => self.out.push_str(place),
        }
        !matches!(element, Element::Place(_))
    }

    /// A class of these characters, with their other case if that is ignored.
    fn range(&self, first: char, last: char) -> String {
        let mut class = format!("[\\x{{{:x}}}-\\x{{{:x}}}", first as u32, last as u32);
        if self.flags.any_case {
            let letters = (first..=last.min('z')).filter(char::is_ascii_alphabetic);
            class.extend(letters.flat_map(|c| [c.to_ascii_lowercase(), c.to_ascii_uppercase()]));
        }
        class + "]"
    }

    fn escape(&mut self) -> Result<Element> {
        let class = |name: &str| Ok(Element::Class(format!("[[:{name}:]]")));
        let letter = self.next().ok_or_else(invalid_escape)?;
        Ok(Element::Character(match letter {
            'd' => return class("digit"),
            'D' => return class("^digit"),
            's' => return class("space"),
            'S' => return class("^space"),
            'w' => return class("word"),
            'W' => return class("^word"),
            'A' => return Ok(Element::Place(r"\A")),
            'Z' => return Ok(Element::Place(r"\z")),
            'm' => return Ok(Element::Place(r"(?-u:\b{start})")),
            'M' => return Ok(Element::Place(r"(?-u:\b{end})")),
            'y' => return Ok(Element::Place(r"(?-u:\b)")),
            'Y' => return Ok(Element::Place(r"(?-u:\B)")),
            '0'..='9' => return Err(unsupported("a back reference or octal escape")),
            'a' => '\x07',
            'b' => '\x08',
            'B' => '\\',
            'c' => char::from(self.next().ok_or_else(invalid_escape)? as u8 & 0x1f),
            'e' => '\x1b',
            'f' => '\x0c',
            'n' => '\n',
            'r' => '\r',
            't' => '\t',
            'v' => '\x0b',
            'u' => self.code_point(4, 4)?,
            'U' => self.code_point(8, 8)?,
            'x' => self.code_point(1, 255)?,
            _ if letter.is_ascii_alphabetic() => return Err(invalid_escape()),
            _ => letter,
        }))
    }

    fn code_point(&mut self, fewest: usize, most: usize) -> Result<char> {
        let digits = self.take_while(most, u8::is_ascii_hexdigit);
        let code = u32::from_str_radix(digits, 16).ok().filter(|_| digits.len() >= fewest);
        code.and_then(char::from_u32).ok_or_else(invalid_escape)
    }

    /// Reads the rest of `[...]`.
    fn bracket(&mut self) -> Result<String> {
        let opening = match self.eat("^") {
            true if self.flags.stop_at_newline => "[^\\n",
            true => "[^",
            false => "[",
        };
        let mut class = String::from(opening);
        // A `]` that comes first is a member.
        while class.len() == opening.len() || !self.eat("]") {
            let first = self.member()?;
            let is_range = !self.rest.starts_with("-]") && self.eat("-");
            let last = if is_range { Some(self.member()?) } else { None };
            class += &match (first, last) {
                (Element::Class(named), None) => named,
                (Element::Character(only), None) => self.range(only, only),
                (Element::Character(a), Some(Element::Character(b))) if a <= b => self.range(a, b),
                (Element::Place(_), _) => return Err(invalid_escape()),
                _ => return Err(invalid("invalid character range")),
            };
        }
        Ok(class + "]")
    }

    fn member(&mut self) -> Result<Element> {
        const CLASSES: &str =
            "alnum alpha ascii blank cntrl digit graph lower print punct space upper word xdigit";
        if self.eat("[.") || self.eat("[=") {
            return Err(unsupported("a collating element"));
        }
        if self.eat("[:") {
            let (name, rest) = self.rest.split_once(":]").ok_or_else(unbalanced_brackets)?;
            self.rest = rest;
            return match name {
                "lower" | "upper" if self.flags.any_case => Ok(Element::Class("[:alpha:]".into())),
                _ if CLASSES.split(' ').any(|class| class == name) => {
                    Ok(Element::Class(format!("[:{name}:]")))
                }
                _ => Err(invalid("invalid character class")),
            };
        }
        match self.next().ok_or_else(unbalanced_brackets)? {
            '\\' => self.escape(),
            other => Ok(Element::Character(other)),
        }
    }
}

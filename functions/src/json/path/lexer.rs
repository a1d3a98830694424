//! Splits a path into tokens. Numbers and strings are written as in JavaScript.

use frazil_types::{Error, Numeric, Result, SqlState};

#[derive(Clone, PartialEq)]
pub(super) enum Token {
    /// A key or a keyword.
    Word(String),
    String(String),
    Variable(String),
    Number(Numeric),
    Mark(&'static str),
}

/// Longer ones first.
const MARKS: [&str; 27] = [
    "**", "==", "!=", "<>", "<=", ">=", "&&", "||", "$", "@", ".", ",", "?", "!", "(", ")", "[",
    "]", "{", "}", "+", "-", "*", "/", "%", "<", ">",
];

fn is_word(character: char) -> bool {
    !character.is_ascii_whitespace() && !"?%$.[]{}()|&!=<>@#,*:-+/\"".contains(character)
}

pub(super) fn syntax_error(problem: &str, near: Option<&str>) -> Error {
    let place = near.map_or("at end".into(), |near| format!("at or near \"{near}\""));
    Error::new(SqlState::SyntaxError, format!("{problem} {place} of jsonpath input"))
}

/// Each token, with the text that spells it.
pub(super) fn tokenize(mut text: &str) -> Result<Vec<(Token, &str)>> {
    let mut tokens = Vec::new();
    loop {
        text = text.trim_ascii_start();
        if let Some(comment) = text.strip_prefix("/*") {
            let unclosed = || syntax_error("unexpected end of comment", None);
            text = comment.split_once("*/").ok_or_else(unclosed)?.1;
        } else if text.is_empty() {
            return Ok(tokens);
        } else {
            let start = text;
            let token = token(&mut text)?;
            tokens.push((token, &start[..start.len() - text.len()]));
        }
    }
}

fn token(rest: &mut &str) -> Result<Token> {
    let starts_name = |text: &str| text.starts_with(|first| first == '"' || is_word(first));
    if rest.strip_prefix('.').unwrap_or(rest).starts_with(|first: char| first.is_ascii_digit()) {
        number(rest).map(Token::Number)
    } else if let Some(after) = rest.strip_prefix('$').filter(|after| starts_name(after)) {
        *rest = after;
        name(rest).map(Token::Variable)
    } else if starts_name(rest) {
        let token = if rest.starts_with('"') { Token::String } else { Token::Word };
        name(rest).map(token)
    } else {
        let mark = MARKS.into_iter().find(|mark| rest.starts_with(mark));
        let mark = mark.ok_or_else(|| syntax_error("syntax error", rest.get(..1)))?;
        *rest = &rest[mark.len()..];
        Ok(Token::Mark(mark))
    }
}

fn number(rest: &mut &str) -> Result<Numeric> {
    let is_decimal = !matches!(rest.get(..2), Some("0x" | "0X" | "0o" | "0O" | "0b" | "0B"));
    let (mut has_point, mut previous) = (!is_decimal, ' ');
    let end = rest.find(|character| {
        let follows_e = is_decimal && matches!(previous, 'e' | 'E');
        let belongs = match character {
            '.' => !has_point,
            '+' | '-' => follows_e,
            _ => is_word(character),
        };
        has_point |= follows_e || character == '.';
        previous = character;
        !belongs
    });
    let (digits, after) = rest.split_at(end.unwrap_or(rest.len()));
    *rest = after;
    let junk = || syntax_error("trailing junk after numeric literal", Some(digits));
    match Numeric::parse(digits) {
        _ if matches!(digits.as_bytes(), [b'0', b'0'..=b'9' | b'_', ..]) => Err(junk()),
        Err(error) if error.state == SqlState::InvalidTextRepresentation => Err(junk()),
        outcome => outcome,
    }
}

/// A word or a quoted string. Either may hold escapes.
fn name(rest: &mut &str) -> Result<String> {
    let quoted = rest.starts_with('"');
    *rest = &rest[usize::from(quoted)..];
    // `\u` escapes may spell the halves of a surrogate pair.
    let mut units = Vec::new();
    loop {
        let mut characters = rest.chars();
        match characters.next() {
            None if quoted => return Err(syntax_error("unterminated quoted string", None)),
            Some('"') if quoted => {
                *rest = characters.as_str();
                break;
            }
            Some('\\') => {
                *rest = characters.as_str();
                escape(rest, &mut units)?;
            }
            Some(plain) if quoted || is_word(plain) => {
                units.extend_from_slice(plain.encode_utf16(&mut [0; 2]));
                *rest = characters.as_str();
            }
            _ => break,
        }
    }
    if units.contains(&0) {
        let message = "unsupported Unicode escape sequence";
        return Err(Error::new(SqlState::UntranslatableCharacter, message));
    }
    String::from_utf16(&units).map_err(|_| {
        Error::new(SqlState::InvalidTextRepresentation, "invalid input syntax for type jsonpath")
    })
}

fn escape(rest: &mut &str, units: &mut Vec<u16>) -> Result<()> {
    let mut characters = rest.chars();
    let letter = characters.next();
    *rest = characters.as_str();
    let character = match letter {
        None => return Err(syntax_error("unexpected end after backslash", None)),
        Some('b') => '\u{8}',
        Some('f') => '\u{c}',
        Some('n') => '\n',
        Some('r') => '\r',
        Some('t') => '\t',
        Some('v') => '\u{b}',
        Some(letter @ ('x' | 'u')) => {
            let bad = || syntax_error("invalid escape sequence", Some(&format!("\\{letter}")));
            let split = match rest.strip_prefix('{') {
                Some(braced) if letter == 'u' => braced.split_once('}'),
                _ => rest.split_at_checked(if letter == 'x' { 2 } else { 4 }),
            };
            let (digits, after) = split.filter(|_| !rest.starts_with('+')).ok_or_else(bad)?;
            *rest = after;
            let code = u32::from_str_radix(digits, 16).map_err(|_| bad())?;
            if let Ok(unit) = u16::try_from(code) {
                units.push(unit);
                return Ok(());
            }
            char::from_u32(code).ok_or_else(bad)?
        }
        Some(other) => other,
    };
    units.extend_from_slice(character.encode_utf16(&mut [0; 2]));
    Ok(())
}

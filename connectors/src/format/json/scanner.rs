//! The syntax of JSON (RFC 8259), over text that is already known to be UTF-8.
//!
//! A value is checked to its last byte, wanted or not. Nesting is kept on an explicit stack, so
//! any depth is safe.

use frazil_types::are_same_bytes;

#[derive(Clone, Copy, Debug)]
pub struct SyntaxError {
    pub expected: &'static str,
    pub position: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Null,
    Bool,
    /// A number of at most 19 digits and no exponent, whose value the token holds.
    ShortNumber,
    LongNumber,
    /// A string without escapes.
    String,
    EscapedString,
    /// An object or an array.
    Nested,
}

/// Where a value lies in its message.
#[derive(Clone, Copy, Debug)]
pub struct Token {
    pub kind: Kind,
    start: usize,
    end: usize,
    /// A short number is `digits / 10^scale`, negated if `negative`.
    pub digits: u64,
    pub scale: u8,
    pub negative: bool,
}

impl Token {
    pub const NULL: Self =
        Self { kind: Kind::Null, start: 0, end: 0, digits: 0, scale: 0, negative: false };

    pub fn is_string(&self) -> bool {
        matches!(self.kind, Kind::String | Kind::EscapedString)
    }

    /// The value as it is written.
    pub fn source<'a>(&self, message: &'a str) -> &'a str {
        &message[self.start..self.end]
    }

    /// The characters of a string, or the source of any other value.
    #[inline]
    pub fn content<'a>(&self, message: &'a str, unescaped: &'a mut String) -> &'a str {
        match self.kind {
            Kind::String => &message[self.start + 1..self.end - 1],
            Kind::EscapedString => unescape(&message[self.start + 1..self.end - 1], unescaped),
            _ => self.source(message),
        }
    }
}

pub struct Scanner<'a> {
    text: &'a str,
    position: usize,
}

impl<'a> Scanner<'a> {
    pub fn new(text: &'a str) -> Self {
        let mark = '\u{feff}';
        Self { text, position: if text.starts_with(mark) { mark.len_utf8() } else { 0 } }
    }

    pub fn text(&self) -> &'a str {
        self.text
    }

    #[inline]
    pub fn rest(&self) -> &'a [u8] {
        self.text.as_bytes().get(self.position..).unwrap_or_default()
    }

    /// Passes `literal`, if it comes next.
    #[inline]
    pub fn eat(&mut self, literal: &[u8]) -> bool {
        let found = self.rest().starts_with(literal);
        if found {
            self.position += literal.len();
        }
        found
    }

    /// As [`Self::eat`], for bytes whose length the compiler does not know.
    #[inline(always)]
    pub fn eat_again(&mut self, seen: &[u8]) -> bool {
        let found = self.rest().get(..seen.len()).is_some_and(|next| are_same_bytes(next, seen));
        if found {
            self.position += seen.len();
        }
        found
    }

    /// Passes `byte`, if it comes next after any whitespace.
    #[inline]
    pub fn eat_mark(&mut self, byte: u8) -> bool {
        self.skip_whitespace();
        self.eat(&[byte])
    }

    pub fn expect(&mut self, byte: u8, expected: &'static str) -> Result<(), SyntaxError> {
        if self.eat_mark(byte) { Ok(()) } else { Err(self.error(expected)) }
    }

    pub fn end(&mut self) -> Result<(), SyntaxError> {
        self.skip_whitespace();
        self.peek().map_or(Ok(()), |_| Err(self.error("the end of the message")))
    }

    /// A key and its colon.
    pub fn key(&mut self) -> Result<Token, SyntaxError> {
        self.skip_whitespace();
        if self.peek() != Some(b'"') {
            return Err(self.error("a key in double quotes"));
        }
        let key = self.string()?;
        self.expect(b':', "':'")?;
        Ok(key)
    }

    #[inline(always)]
    pub fn value(&mut self, nesting: &mut Vec<u8>) -> Result<Token, SyntaxError> {
        self.skip_whitespace();
        match self.peek() {
            Some(b'{' | b'[') => self.nested(nesting),
            _ => self.scalar(),
        }
    }

    #[inline(always)]
    fn scalar(&mut self) -> Result<Token, SyntaxError> {
        let start = self.position;
        match self.peek() {
            Some(b'"') => self.string(),
            Some(b'-' | b'0'..=b'9') => self.number(),
            _ if self.eat(b"null") => Ok(self.token(Kind::Null, start)),
            _ if self.eat(b"true") || self.eat(b"false") => Ok(self.token(Kind::Bool, start)),
            _ => Err(self.error("a value")),
        }
    }

    /// `open` holds the closing bracket of each container that the scanner is inside.
    fn nested(&mut self, open: &mut Vec<u8>) -> Result<Token, SyntaxError> {
        let start = self.position;
        open.clear();
        loop {
            let opened = if self.eat_mark(b'{') {
                Some(b'}')
            } else if self.eat(b"[") {
                Some(b']')
            } else {
                self.scalar()?;
                None
            };
            match opened {
                Some(closer) if !self.eat_mark(closer) => open.push(closer),
                _ => loop {
                    let Some(&closer) = open.last() else {
                        return Ok(self.token(Kind::Nested, start));
                    };
                    if self.eat_mark(b',') {
                        break;
                    }
                    self.expect(closer, "',' or a closing bracket")?;
                    open.pop();
                },
            }
            if open.last() == Some(&b'}') {
                self.key()?;
            }
        }
    }

    #[inline(always)]
    fn string(&mut self) -> Result<Token, SyntaxError> {
        let start = self.position;
        let mut kind = Kind::String;
        self.position += 1;
        loop {
            self.position += plain_length(self.rest());
            match self.peek() {
                Some(b'"') => {
                    self.position += 1;
                    return Ok(self.token(kind, start));
                }
                Some(b'\\') => {
                    let error = self.error("a valid escape or surrogate pair");
                    self.position += escape(self.rest()).ok_or(error)?.1;
                    kind = Kind::EscapedString;
                }
                _ => return Err(self.error("a closing quote")),
            }
        }
    }

    #[inline(always)]
    fn number(&mut self) -> Result<Token, SyntaxError> {
        let start = self.position;
        let negative = self.eat(b"-");
        let mut digits = 0;
        let whole = if self.eat(b"0") { 1 } else { self.digits(&mut digits)? };
        let scale = if self.eat(b".") { self.digits(&mut digits)? } else { 0 };
        if matches!(self.peek(), Some(b'e' | b'E')) {
            self.position += 1;
            self.position += usize::from(matches!(self.peek(), Some(b'+' | b'-')));
            self.digits(&mut digits)?;
        } else if whole + scale <= 19 {
            let token = self.token(Kind::ShortNumber, start);
            return Ok(Token { digits, scale: scale as u8, negative, ..token });
        }
        Ok(self.token(Kind::LongNumber, start))
    }

    /// Appends one or more digits to `value`, which is right only up to 19 of them, and counts them.
    #[inline(always)]
    fn digits(&mut self, value: &mut u64) -> Result<usize, SyntaxError> {
        let mut count = 0;
        for digit in self.rest().iter().map(|byte| byte.wrapping_sub(b'0')) {
            if digit > 9 {
                break;
            }
            *value = value.wrapping_mul(10).wrapping_add(u64::from(digit));
            count += 1;
        }
        self.position += count;
        if count == 0 { Err(self.error("a digit")) } else { Ok(count) }
    }

    #[inline]
    pub fn skip_whitespace(&mut self) {
        while matches!(self.peek(), Some(b' ' | b'\t' | b'\n' | b'\r')) {
            self.position += 1;
        }
    }

    #[inline]
    fn peek(&self) -> Option<u8> {
        self.text.as_bytes().get(self.position).copied()
    }

    #[inline]
    fn token(&self, kind: Kind, start: usize) -> Token {
        Token { kind, start, end: self.position, ..Token::NULL }
    }

    fn error(&self, expected: &'static str) -> SyntaxError {
        SyntaxError { expected, position: self.position }
    }
}

/// How many bytes come before the first quote, backslash or control character.
#[inline]
fn plain_length(bytes: &[u8]) -> usize {
    const ONES: u64 = u64::MAX / 0xff;
    // Sets the top bit of the first byte below `bound`. A borrow may set those of later bytes too.
    let below = |word: u64, bound: u64| word.wrapping_sub(ONES * bound) & !word & (ONES << 7);
    let equal = |word: u64, byte: u8| below(word ^ (ONES * u64::from(byte)), 1);

    let (words, tail) = bytes.as_chunks::<8>();
    for (index, word) in words.iter().enumerate() {
        let word = u64::from_le_bytes(*word);
        let found = equal(word, b'"') | equal(word, b'\\') | below(word, 0x20);
        if found != 0 {
            return index * 8 + found.trailing_zeros() as usize / 8;
        }
    }
    let plain = tail.iter().take_while(|byte| !matches!(byte, b'"' | b'\\' | ..0x20));
    words.len() * 8 + plain.count()
}

/// The character that the escape at the start of `bytes` stands for, and the escape's length.
fn escape(bytes: &[u8]) -> Option<(char, usize)> {
    let character = match *bytes.get(1)? {
        byte @ (b'"' | b'\\' | b'/') => char::from(byte),
        b'b' => '\u{8}',
        b'f' => '\u{c}',
        b'n' => '\n',
        b'r' => '\r',
        b't' => '\t',
        _ => {
            let units = bytes.chunks(6).map_while(|unit| {
                let mut value = [0; 2];
                hex::decode_to_slice(unit.strip_prefix(b"\\u")?, &mut value).ok()?;
                Some(u16::from_be_bytes(value))
            });
            let character = char::decode_utf16(units).next()?.ok()?;
            return Some((character, 6 * character.len_utf16()));
        }
    };
    Some((character, 2))
}

/// Resolves the escapes of a string that the scanner has passed.
fn unescape<'a>(mut text: &str, out: &'a mut String) -> &'a str {
    out.clear();
    while let Some(at) = memchr::memchr(b'\\', text.as_bytes())
        && let Some((character, length)) = escape(&text.as_bytes()[at..])
    {
        out.push_str(&text[..at]);
        out.push(character);
        text = &text[at + length..];
    }
    out.push_str(text);
    out
}

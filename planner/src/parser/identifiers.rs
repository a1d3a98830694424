//! Keeps the definitions that the catalog shows to people in step with a rename.

use frazil_functions::quote_identifier;
use frazil_types::Result;
use sqlparser::tokenizer::{Location, Span, Token};

use super::lexer::{self, Text};

/// An expression's text after the column `old` has been renamed.
pub(crate) fn rename_identifier(sql: &str, old: &str, new: &str) -> Result<String> {
    let text = Text::new(sql);
    let tokens: Vec<_> = lexer::split(&text)?.into_iter().flat_map(|lexed| lexed.tokens).collect();
    let (mut renamed, mut from) = (String::new(), Location::new(1, 1));
    for (at, token) in tokens.iter().enumerate() {
        let is_call = tokens.get(at + 1).is_some_and(|next| next.token == Token::LParen);
        if matches!(&token.token, Token::Word(word) if word.value == old) && !is_call {
            renamed += text.slice(Span::new(from, token.span.start));
            renamed += &quote_identifier(new);
            from = token.span.end;
        }
    }
    let end = tokens.last().map_or(from, |last| last.span.end);
    Ok(renamed + text.slice(Span::new(from, end)))
}

//! Makes users' text safe to show.

use std::{borrow::Cow, fmt::Display};

/// `text` with visible escapes (`\n`, `\u{1b}`) for whatever could drive a terminal, start a new
/// line or reorder the text around it. All other Unicode is kept.
pub fn printable(text: &str) -> Cow<'_, str> {
    let is_plain_ascii = text.bytes().all(|byte| matches!(byte, b' '..=b'~'));
    if is_plain_ascii || !text.contains(needs_escape) {
        return Cow::Borrowed(text);
    }
    let mut shown = String::new();
    for character in text.chars() {
        if needs_escape(character) {
            shown.extend(character.escape_default());
        } else {
            shown.push(character);
        }
    }
    Cow::Owned(shown)
}

/// As much of `text` as fits in `bytes`, in whole characters.
pub fn fitting(text: &str, bytes: usize) -> &str {
    let start = (0..=bytes).rev().find_map(|end| text.get(..end));
    start.unwrap_or_default()
}

/// "a, b, c", cut short as `list_some` does.
pub fn list(items: impl IntoIterator<Item: Display>) -> String {
    list_some(items, ", ")
}

/// The first few items, so that a message about 80 GPUs is still one readable line.
pub(crate) fn list_some(items: impl IntoIterator<Item: Display>, separator: &str) -> String {
    let mut items = items.into_iter();
    let mut shown: Vec<String> = items
        .by_ref()
        .take(8)
        .map(|item| item.to_string())
        .collect();
    match items.count() {
        0 => {}
        more => shown.push(format!("and {more} more")),
    }
    shown.join(separator)
}

fn needs_escape(character: char) -> bool {
    let is_bidi_control = matches!(
        character,
        '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}'
    );
    character.is_control() || is_bidi_control || matches!(character, '\u{2028}' | '\u{2029}')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn controls_line_breaks_and_bidi_overrides_become_visible() {
        assert_eq!(printable("a\x1b[2J\r\n\t\0"), r"a\u{1b}[2J\r\n\t\u{0}");
        assert_eq!(
            printable("\x7f\u{9b}\u{2028}\u{202e}\u{2066}é"),
            r"\u{7f}\u{9b}\u{2028}\u{202e}\u{2066}é"
        );
    }

    #[test]
    fn other_text_is_untouched() {
        let text = "Zoë's \"訓練\" \\ שלום 👩\u{200d}🔬";
        assert_eq!(printable(text), text);
    }
}

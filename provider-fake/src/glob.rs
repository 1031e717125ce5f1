//! Wildcards, as EC2 filters, IAM policies and fault matches use them.

/// What `?` stands for.
#[derive(Clone, Copy, PartialEq)]
enum Question {
    One,
    ZeroOrOne,
}

/// `*` matches any run of characters, `?` one character, and a backslash makes the next one literal.
pub(crate) fn matches(pattern: &str, text: &str) -> bool {
    run(pattern, text, Question::One)
}

/// As [`matches`], but `?` may also match nothing, as in EC2's filters.
pub(crate) fn filter_matches(pattern: &str, text: &str) -> bool {
    run(pattern, text, Question::ZeroOrOne)
}

/// An absent pattern matches everything.
pub(crate) fn allows(pattern: &Option<String>, text: &str) -> bool {
    pattern.as_ref().is_none_or(|pattern| matches(pattern, text))
}

pub(crate) fn is_literal(pattern: &str) -> bool {
    !pattern.bytes().any(|byte| matches!(byte, b'*' | b'?' | b'\\'))
}

/// A text that the pattern matches.
pub(crate) fn example(pattern: &str) -> String {
    pattern.replace('*', "any").replace('?', "x")
}

/// Tracks every prefix of the text that the pattern so far can match, so no input takes more than
/// pattern times text steps.
fn run(pattern: &str, text: &str, question: Question) -> bool {
    if is_literal(pattern) {
        return pattern == text;
    }
    if let Some(prefix) = pattern.strip_suffix('*').filter(|prefix| is_literal(prefix)) {
        return text.starts_with(prefix);
    }
    let text: Vec<char> = text.chars().collect();
    let mut reached = vec![false; text.len() + 1];
    reached[0] = true;
    let mut symbols = pattern.chars();
    while let Some(symbol) = symbols.next() {
        if symbol == '*' {
            let Some(first) = reached.iter().position(|&reached| reached) else { return false };
            reached[first..].fill(true);
            continue;
        }
        let optional = symbol == '?' && question == Question::ZeroOrOne;
        let literal = match symbol {
            '?' => None,
            '\\' => Some(symbols.next().unwrap_or('\\')),
            other => Some(other),
        };
        for (index, &character) in text.iter().enumerate().rev() {
            let consumed = reached[index] && literal.is_none_or(|literal| literal == character);
            reached[index + 1] = consumed || (optional && reached[index + 1]);
        }
        reached[0] &= optional;
    }
    reached[text.len()]
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn by_recursion(pattern: &[u8], text: &[u8], optional: bool) -> bool {
        let rest = |skip: usize, take: usize| {
            take <= text.len() && by_recursion(&pattern[skip..], &text[take..], optional)
        };
        match pattern {
            [] => text.is_empty(),
            [b'*', ..] => (0..=text.len()).any(|take| rest(1, take)),
            [b'?', ..] => rest(1, 1) || (optional && rest(1, 0)),
            [b'\\', literal, ..] => text.first() == Some(literal) && rest(2, 1),
            [literal, ..] => text.first() == Some(literal) && rest(1, 1),
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..ProptestConfig::with_cases(2000) })]

        #[test]
        fn agrees_with_the_definition(pattern in r"[ab*?\\]{0,6}", text in r"[ab*]{0,5}") {
            prop_assert_eq!(matches(&pattern, &text), by_recursion(pattern.as_bytes(), text.as_bytes(), false));
            prop_assert_eq!(filter_matches(&pattern, &text), by_recursion(pattern.as_bytes(), text.as_bytes(), true));
        }
    }
}

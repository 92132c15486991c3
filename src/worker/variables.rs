//! Expands `$(NAME)` as a kubelet does in a container's command and variables.

/// `$$` is one `$`, and a reference to a variable that is not set stays as it is.
pub fn expand(text: &str, value_of: impl Fn(&str) -> Option<String>) -> String {
    let (mut expanded, mut rest) = (String::new(), text);
    // Without this, many openings would each be searched to the end for a bracket.
    let mut may_close = true;
    while let Some((before, after)) = rest.split_once('$') {
        expanded += before;
        let opened = after.strip_prefix('(').filter(|_| may_close);
        if let Some((name, later)) = opened.and_then(|own| own.split_once(')')) {
            expanded += &value_of(name).unwrap_or_else(|| format!("$({name})"));
            rest = later;
        } else {
            may_close &= opened.is_none();
            expanded.push('$');
            rest = after.strip_prefix('$').unwrap_or(after);
        }
    }
    expanded + rest
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn references_expand_as_in_a_pod() {
        for (text, expected) in [
            ("$(A)-$(A)", "$(B)-$(B)"),
            ("$$(A) $$$(A) $$", "$(A) $$(B) $"),
            ("$(date) $A ${A} $((A + 1))", "$(date) $A ${A} $((A + 1))"),
            ("$(echo $(A)) $(unset $$)", "$(echo $(A)) $(unset $$)"),
            ("$(A $$ $", "$(A $ $"),
        ] {
            assert_eq!(expand(text, |name| (name == "A").then(|| "$(B)".into())), expected);
        }
    }
}

//! An answer as one page that loads nothing and runs no script. Every name is escaped as it is written.

use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::printable;

const STYLE: &str = include_str!("page.css");

pub fn document(title: &str, more_style: &'static str, body: Markup) -> String {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'";
                title { (title) }
                style { (PreEscaped(STYLE)) (PreEscaped(more_style)) }
            }
            body { (body) }
        }
    };
    // The page may be printed to a terminal too.
    page.into_string().lines().map(|line| printable(line) + "\n").collect()
}

/// Each is a figure and its meaning.
pub fn cards(cards: &[(String, &str)]) -> Markup {
    html! { section.cards { @for (figure, meaning) in cards { div { b { (figure) } span.faint { (meaning) } } } } }
}

/// A header that starts with `>` is set to the right.
pub fn table(title: &str, headers: &[&str], rows: Markup) -> Markup {
    html! {
        h2 { (title) }
        div.scroll { table {
            thead { tr {
                @for header in headers { th.number[header.starts_with('>')] { (header.trim_start_matches('>')) } }
            } }
            tbody { (rows) }
        } }
    }
}

pub fn list(title: &str, items: &[impl ToString]) -> Markup {
    html! { @if !items.is_empty() { h2 { (title) } ul { @for item in items { li { (item.to_string()) } } } } }
}

//! Text for a terminal or a pipe. Everything passes through [`printable`], so no name can steer a terminal.

use std::fmt::Display;

use comfy_table::presets::NOTHING;
use comfy_table::{CellAlignment, Table};

/// Longer lists are cut, unless the output is wide.
const MOST_ROWS: usize = 20;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Tone {
    Plain,
    Strong,
    Faint,
    Good,
    Warning,
    Bad,
}

pub struct Text {
    written: String,
    coloured: bool,
    pub wide: bool,
}

/// Spells out control characters, and the marks that turn the direction of writing.
pub fn printable(text: &str) -> String {
    let turns = |c| matches!(c, '\u{200e}' | '\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    let mut safe = String::with_capacity(text.len());
    for c in text.chars() {
        if c.is_control() || turns(c) { safe.extend(c.escape_default()) } else { safe.push(c) }
    }
    safe
}

impl Text {
    pub fn new(coloured: bool, wide: bool) -> Self {
        Self { written: String::new(), coloured, wide }
    }

    pub fn line(&mut self, line: impl Display) {
        self.toned(Tone::Plain, line);
    }

    pub fn toned(&mut self, tone: Tone, line: impl Display) {
        self.labelled(tone, line, "");
    }

    /// A line of which only the start has a tone.
    pub fn labelled(&mut self, tone: Tone, label: impl Display, rest: impl Display) {
        let (label, rest) = (printable(&label.to_string()), printable(&rest.to_string()));
        let code = match tone {
            Tone::Plain => None,
            Tone::Strong => Some("1"),
            Tone::Faint => Some("2"),
            Tone::Good => Some("1;32"),
            Tone::Warning => Some("1;33"),
            Tone::Bad => Some("1;31"),
        };
        self.written += &match code.filter(|_| self.coloured) {
            Some(code) => format!("\x1b[{code}m{label}\x1b[0m{rest}\n"),
            None => format!("{label}{rest}\n"),
        };
    }

    pub fn gap(&mut self) {
        if !self.written.is_empty() && !self.written.ends_with("\n\n") {
            self.written.push('\n');
        }
    }

    pub fn heading(&mut self, heading: impl Display) {
        self.gap();
        self.toned(Tone::Strong, heading);
    }

    /// A heading and its items, or nothing if there are none.
    pub fn list(&mut self, heading: &str, items: &[impl Display]) {
        if !items.is_empty() {
            self.heading(heading);
            self.each(items, |text, item| text.line(format!("  - {item}")));
        }
    }

    /// Writes as many of the items as are worth reading.
    pub fn each<T>(&mut self, items: &[T], mut write: impl FnMut(&mut Self, &T)) {
        let shown = self.shown(items.len());
        items[..shown].iter().for_each(|item| write(self, item));
        self.rest(items.len() - shown);
    }

    /// A header that starts with `>` is set to the right, and one that starts with `+` is only for wide output.
    pub fn table<const N: usize>(&mut self, headers: [&str; N], rows: impl IntoIterator<Item = [String; N]>) {
        let rows: Vec<_> = rows.into_iter().collect();
        if rows.is_empty() {
            return;
        }
        let kept: Vec<usize> = (0..N).filter(|&index| self.wide || !headers[index].starts_with('+')).collect();
        let (mut table, shown) = (Table::new(), self.shown(rows.len()));
        table.load_style(NOTHING).set_header(kept.iter().map(|&index| headers[index].trim_start_matches(['+', '>'])));
        for row in &rows[..shown] {
            table.add_row(kept.iter().map(|&index| printable(&row[index])));
        }
        for (column, &index) in table.column_iter_mut().zip(&kept) {
            column.set_padding((0, 2));
            if headers[index].contains('>') {
                column.set_cell_alignment(CellAlignment::Right);
            }
        }
        for (index, line) in table.lines().enumerate() {
            self.toned(if index == 0 { Tone::Faint } else { Tone::Plain }, line.trim_end());
        }
        self.rest(rows.len() - shown);
    }

    fn shown(&self, all: usize) -> usize {
        if self.wide { all } else { all.min(MOST_ROWS) }
    }

    fn rest(&mut self, hidden: usize) {
        if hidden > 0 {
            self.toned(Tone::Faint, format!("and {hidden} more, which -o wide shows"));
        }
    }

    pub fn finish(self) -> String {
        self.written
    }
}

//! One frame of the live view.

use itertools::Itertools;
use ratatui_core::layout::{Alignment, Constraint, Layout, Rect};
use ratatui_core::style::{Color, Modifier, Style};
use ratatui_core::terminal::Frame;
use ratatui_core::text::Line;
use ratatui_widgets::block::Block;
use ratatui_widgets::borders::Borders;
use ratatui_widgets::table::{Row, Table};

use super::overview::{NodeRow, Overview};
use super::tables::{DISRUPTIONS, NODES, PENDING, POOLS};
use crate::gangs;
use crate::output::printable;

/// The last is there only while there are gangs.
const PANES: usize = 5;
const ORDERS: [&str; 4] = ["pool", "price", "least used", "newest"];
const BAR: usize = 8;
/// The columns that a narrow screen gives up, first to last.
const SPARE: [&str; 6] = ["ZONE", "AGE", "CAPACITY", "LIMIT", "PODS", "POOL"];
/// Those that go next, rather than have a name cut to less than [`LEAST_NAME`].
const LAST_SPARE: [&str; 4] = ["LIST", "OWNER", "TYPE", "MEMORY"];
const LEAST_NAME: usize = 16;
/// What a column of prose needs to be worth showing.
const LEAST_PROSE: usize = 30;
const GAP: usize = 2;

pub struct Screen {
    coloured: bool,
    caption: Option<String>,
    focus: usize,
    /// How many panes the last frame had.
    shown: usize,
    order: usize,
    /// The first row shown, of each pane.
    offsets: [usize; PANES],
}

struct Pane {
    title: String,
    headers: &'static [&'static str],
    rows: Vec<(Option<Color>, Vec<String>)>,
}

impl Screen {
    pub fn new(coloured: bool, caption: Option<String>) -> Self {
        Self { coloured, caption, focus: 1, shown: PANES - 1, order: 0, offsets: [0; PANES] }
    }

    pub fn next_pane(&mut self) {
        self.focus = (self.focus + 1) % self.shown;
    }

    pub fn next_order(&mut self) {
        self.order = (self.order + 1) % ORDERS.len();
    }

    pub fn scroll(&mut self, rows: isize) {
        self.offsets[self.focus] = self.offsets[self.focus].saturating_add_signed(rows);
    }

    fn tint(&self, colour: Option<Color>) -> Style {
        colour.filter(|_| self.coloured).map_or_else(Style::new, |colour| Style::new().fg(colour))
    }

    pub fn draw(&mut self, frame: &mut Frame, overview: &Overview, outage: Option<&str>) {
        let (strong, faint) = (Style::new().add_modifier(Modifier::BOLD), Style::new().add_modifier(Modifier::DIM));
        let state = match outage {
            Some(why) => (format!("Out of date, as the cluster cannot be read: {why}"), self.tint(Some(Color::Red))),
            None => (overview.activity(), Style::new()),
        };
        let keys = format!("q quit  Tab next table  ↑↓ scroll  s order  Prices: {}", overview.prices.brief());
        let parts = overview.total.cost.bill.parts().unwrap_or_default();
        let head = [(overview.headline(), strong), (parts, Style::new()), state];
        let foot = self.caption.iter().map(|caption| (caption.clone(), strong)).chain([(keys, faint)]).collect_vec();
        let split = [Constraint::Length(head.len() as u16), Constraint::Fill(1), Constraint::Length(foot.len() as u16)];
        let [top, middle, bottom] = Layout::vertical(split).areas(frame.area());
        for ((text, style), area) in head.into_iter().zip(top.rows()).chain(foot.into_iter().zip(bottom.rows())) {
            frame.render_widget(Line::styled(printable(&text), style), area);
        }

        self.shown = PANES - usize::from(overview.gangs.is_empty());
        self.focus %= self.shown;
        let panes = self.panes(overview).into_iter().take(self.shown).collect_vec();
        let height = |pane: &Pane| match pane.rows.len() {
            0 => 1,
            rows => (rows + 2).min(usize::from(middle.height / panes.len() as u16).max(3)) as u16,
        };
        let heights = panes
            .iter()
            .enumerate()
            .map(|(at, it)| if at == 1 { Constraint::Fill(1) } else { Constraint::Length(height(it)) });
        let areas = Layout::vertical(heights.collect_vec()).split(middle);
        for (index, pane) in panes.into_iter().enumerate() {
            self.draw_pane(frame, areas[index], index, pane);
        }
    }

    fn panes(&self, overview: &Overview) -> [Pane; PANES] {
        let fullness = |node: &NodeRow| {
            let share = |part: i64, whole: i64| part as f64 / whole.max(1) as f64;
            share(node.usage.cpu_requested, node.usage.cpu_allocatable)
                .max(share(node.usage.memory_requested, node.usage.memory_allocatable))
        };
        let rank = |node: &NodeRow| {
            [0.0, -node.bill.map_or(0.0, |bill| bill.hourly), fullness(node), node.age_seconds as f64][self.order]
        };
        let colour = |node: &NodeRow| match node.status {
            "Ready" => None,
            "Launching" | "Starting" => Some(Color::Cyan),
            "NotReady" => Some(Color::Red),
            _ => Some(Color::Yellow),
        };
        let nodes = overview.nodes.iter().sorted_by(|a, b| rank(a).total_cmp(&rank(b)));
        let pools = overview.pools.iter().map(|pool| ((!pool.ready).then_some(Color::Red), pool.cells().into()));
        let pending = overview.pending.iter().map(|row| (row.stuck.then_some(Color::Red), row.cells().into()));
        let disruptions = overview.disruptions.iter().map(|row| (Some(Color::Yellow), row.cells().into()));
        let gangs = overview.gangs.iter().map(|row| (row.reason.map(|_| Color::Red), row.cells().into()));
        [
            Pane { title: "Pools".into(), headers: &POOLS, rows: pools.collect() },
            Pane {
                title: format!("Nodes, by {}", ORDERS[self.order]),
                headers: &NODES,
                rows: nodes.map(|node| (colour(node), node.cells().into())).collect(),
            },
            Pane { title: "Pending pods".into(), headers: &PENDING, rows: pending.collect() },
            Pane { title: "Disruptions under way".into(), headers: &DISRUPTIONS, rows: disruptions.collect() },
            Pane { title: "Gangs".into(), headers: &gangs::HEADERS, rows: gangs.collect() },
        ]
    }

    fn draw_pane(&mut self, frame: &mut Frame, area: Rect, index: usize, mut pane: Pane) {
        let (all, room) = (pane.rows.len(), usize::from(area.height.saturating_sub(2)));
        let offset = self.offsets[index].min(all.saturating_sub(room));
        self.offsets[index] = offset;
        let extent = match all {
            0 => ": none".into(),
            _ if all <= room => String::new(),
            _ => format!(": {} to {} of {all}", offset + 1, offset + room),
        };
        let emphasis = if index == self.focus { Modifier::BOLD | Modifier::REVERSED } else { Modifier::BOLD };
        let title = Line::styled(format!(" {}{extent} ", pane.title), Style::new().add_modifier(emphasis));
        let block = Block::new().borders(Borders::TOP).title(title);
        if all == 0 {
            return frame.render_widget(block, area);
        }
        let columns = pane.fit(usize::from(area.width));
        let cell = |column: usize, text: &str| {
            let side = if pane.headers[column].contains('>') { Alignment::Right } else { Alignment::Left };
            Line::from(printable(text)).alignment(side)
        };
        let header = Row::new(columns.iter().map(|&(at, _)| cell(at, pane.headers[at].trim_start_matches(['+', '>']))));
        let rows = pane.rows.iter().skip(offset).take(room).map(|(colour, cells)| {
            Row::new(columns.iter().map(|&(at, _)| cell(at, &cells[at]))).style(self.tint(*colour))
        });
        let widths = columns.iter().map(|&(_, width)| Constraint::Length(width as u16));
        let table = Table::new(rows, widths).header(header.style(Modifier::DIM)).column_spacing(GAP as u16);
        frame.render_widget(table.block(block), area);
    }
}

impl Pane {
    /// Chooses the columns and their widths. Shares get bars if there is room for them.
    fn fit(&mut self, room: usize) -> Vec<(usize, usize)> {
        let name = |at: usize| self.headers[at].trim_start_matches(['+', '>']);
        let is_prose = |at: usize| matches!(name(at), "WHY" | "PROGRESS");
        let widest = |at: usize| {
            self.rows.iter().map(|(_, cells)| Line::raw(&cells[at]).width()).fold(name(at).len(), usize::max)
        };
        let usual = (0..self.headers.len()).filter(|&at| !self.headers[at].starts_with('+'));
        let mut columns = usual.map(|at| (at, if is_prose(at) { LEAST_PROSE } else { widest(at) })).collect_vec();
        let needed = |columns: &[(usize, usize)]| columns.iter().map(|(_, width)| width + GAP).sum::<usize>() - GAP;
        let cuttable = columns[0].1.saturating_sub(LEAST_NAME);
        for (spares, most) in [(&SPARE[..], room), (&LAST_SPARE[..], room + cuttable)] {
            for &spare in spares {
                if needed(&columns) > most {
                    columns.retain(|&(at, _)| at == 0 || name(at) != spare);
                }
            }
        }
        // A long name is cut before any figure is.
        columns[0].1 = columns[0].1.saturating_sub(needed(&columns).saturating_sub(room)).max(name(0).len());
        let left = room.saturating_sub(needed(&columns));
        let shares = columns
            .iter()
            .map(|&(at, _)| at)
            .filter(|&at| matches!(name(at), "CPU" | "MEMORY") && left >= 2 * (BAR + 1))
            .collect_vec();
        for (at, width) in &mut columns {
            if is_prose(*at) {
                *width += left;
            } else if shares.contains(at) {
                *width = BAR + 5;
            }
        }
        for (_, cells) in &mut self.rows {
            shares.iter().for_each(|&at| cells[at] = with_bar(&cells[at]));
            columns.iter().for_each(|&(at, width)| cut(&mut cells[at], width));
        }
        columns
    }
}

/// Without the mark, the start of one node's name could pass for another's.
fn cut(text: &mut String, width: usize) {
    if text.chars().count() > width {
        *text = text.chars().take(width.saturating_sub(1)).chain(['…']).collect();
    }
}

fn with_bar(share: &str) -> String {
    let Ok(percent) = share.trim_end_matches('%').parse::<usize>() else { return share.into() };
    let full = (percent.min(100) * BAR + 50) / 100;
    format!("{}{} {share:>4}", "█".repeat(full), "░".repeat(BAR - full))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fitted(headers: &'static [&'static str], row: &str, room: usize) -> String {
        let mut pane =
            Pane { title: String::new(), headers, rows: vec![(None, row.split(' ').map(String::from).collect())] };
        let columns = pane.fit(room);
        columns.iter().map(|&(at, _)| pane.rows[0].1[at].as_str()).join(" ")
    }

    #[test]
    fn narrow_screen_gives_up_columns_before_names_and_marks_what_it_cuts() {
        let pool = "general-purpose Ready 6 14 91% 89% 9% $3.5000 $3.3672 karpenter-7d9f8b6c5-x2x9z $2,458";
        assert_eq!(fitted(&POOLS, pool, 80), "general-purpose Ready 6 91% 89% $3.3672 karpenter-7d9f8b6c5-x2x9z");
        let node = "ip-10-0-123-45.ec2.internal web c6g.large spot us-east-1a Ready 3 78% 67% $0.0700 $0.0680 2m web-a";
        assert_eq!(fitted(&NODES, node, 50), "ip-10-0-123-45.ec2.… Ready 78% 67% $0.0680");
    }
}

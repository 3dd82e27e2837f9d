//! Takes the terminal over, and gives it back as it was however the view ends.

use std::io::{self, BufWriter};
use std::pin::pin;
use std::time::Duration;

use anyhow::Context;
use ratatui_core::terminal::Terminal;
use ratatui_termion::TermionBackend;
use ratatui_termion::termion::event::Key;
use ratatui_termion::termion::input::TermRead;
use ratatui_termion::termion::raw::IntoRawMode;
use ratatui_termion::termion::screen::IntoAlternateScreen;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until};

use super::draw::Screen;
use super::overview::Overview;
use crate::cluster::Follower;
use crate::output::Exit;

const REFRESH: Duration = Duration::from_secs(1);
/// On a large cluster, the overview is made less often, so that it takes at most a fifth of a core.
const REST_FOR_WORK: u32 = 4;
const PAGE: isize = 10;

pub async fn show(
    follower: &Follower,
    mut make_overview: impl FnMut() -> Overview,
    mut screen: Screen,
) -> anyhow::Result<Exit> {
    let mut stops = [signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?, signal(SignalKind::hangup())?];
    let mut resized = signal(SignalKind::window_change())?;
    let (mut overview, mut due) = (make_overview(), Instant::now() + REFRESH);
    let tty = io::stdout().into_raw_mode().and_then(IntoAlternateScreen::into_alternate_screen);
    let mut terminal = Terminal::new(TermionBackend::new(BufWriter::new(tty.context("cannot use the terminal")?)))?;
    terminal.clear()?;
    let (mut keys, mut following) = (keys(), pin!(follower.follow()));
    loop {
        terminal.draw(|frame| screen.draw(frame, &overview, follower.outage().as_deref()))?;
        let [terminate, interrupt, hangup] = &mut stops;
        tokio::select! {
            () = &mut following => return Ok(Exit::Fine),
            _ = terminate.recv() => return Ok(Exit::Interrupted),
            _ = interrupt.recv() => return Ok(Exit::Interrupted),
            _ = hangup.recv() => return Ok(Exit::Interrupted),
            _ = resized.recv() => {}
            () = sleep_until(due) => {
                let began = Instant::now();
                overview = make_overview();
                due = Instant::now() + REFRESH.max(began.elapsed() * REST_FOR_WORK);
            }
            Some(key) = keys.recv() => match key {
                Key::Char('q') | Key::Esc => return Ok(Exit::Fine),
                Key::Ctrl('c') => return Ok(Exit::Interrupted),
                Key::Char('\t') => screen.next_pane(),
                Key::Char('s') => screen.next_order(),
                Key::Down | Key::Char('j') => screen.scroll(1),
                Key::Up | Key::Char('k') => screen.scroll(-1),
                Key::PageDown | Key::Char(' ') => screen.scroll(PAGE),
                Key::PageUp => screen.scroll(-PAGE),
                Key::End | Key::Char('G') => screen.scroll(isize::MAX),
                Key::Home | Key::Char('g') => screen.scroll(isize::MIN),
                _ => {}
            },
        }
    }
}

/// From the terminal itself, since standard input may be something else.
fn keys() -> mpsc::UnboundedReceiver<Key> {
    let (sender, receiver) = mpsc::unbounded_channel();
    std::thread::spawn(move || {
        let input = ratatui_termion::termion::get_tty().map(|tty| Box::new(tty) as Box<dyn io::Read>);
        let keys = input.unwrap_or_else(|_| Box::new(io::stdin())).keys();
        // Bytes that are no key are an error of this kind, and the next may well be one.
        let keys =
            keys.take_while(|key| key.as_ref().map_or_else(|error| error.kind() == io::ErrorKind::Other, |_| true));
        keys.flatten().try_for_each(|key| sender.send(key))
    });
    receiver
}

//! Days on which a pool disrupts nothing.

use std::fmt;
use std::str::FromStr;

use jiff::civil::Date;

/// A leap year, so that it has every month and day.
const ANY_YEAR: i16 = 2000;

/// Both ends are included.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Freeze {
    Once {
        first: Date,
        last: Date,
    },
    /// Months and days. It may run over New Year.
    Yearly {
        first: (i8, i8),
        last: (i8, i8),
    },
}

impl Freeze {
    pub fn covers(self, date: Date) -> bool {
        let day = (date.month(), date.day());
        match self {
            Self::Once { first, last } => (first..=last).contains(&date),
            Self::Yearly { first, last } if first <= last => (first..=last).contains(&day),
            Self::Yearly { first, last } => day >= first || day <= last,
        }
    }
}

impl FromStr for Freeze {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (first, last) = text.split_once("..").map_or((text, text), |(first, last)| (first.trim(), last.trim()));
        let yearly = |text: &str| date(&format!("{ANY_YEAR}-{text}")).map(|date| (date.month(), date.day()));
        match (date(first).zip(date(last)), yearly(first).zip(yearly(last))) {
            (Some((first, last)), _) if first <= last => Ok(Self::Once { first, last }),
            (Some(_), _) => Err("it ends before it begins".into()),
            (_, Some((first, last))) => Ok(Self::Yearly { first, last }),
            _ => Err("it is not a date or a range such as 2030-11-29, 2030-12-20..2031-01-05 or 12-24..12-26".into()),
        }
    }
}

/// jiff would also read a time of day, and drop it.
fn date(text: &str) -> Option<Date> {
    text.parse().ok().filter(|_| text.len() == "2000-01-01".len())
}

impl fmt::Display for Freeze {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let yearly = |(month, day): (i8, i8)| format!("{month:02}-{day:02}");
        let (first, last) = match *self {
            Self::Once { first, last } => (first.to_string(), last.to_string()),
            Self::Yearly { first, last } => (yearly(first), yearly(last)),
        };
        if first == last { f.write_str(&first) } else { write!(f, "{first}..{last}") }
    }
}

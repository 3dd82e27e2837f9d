//! Multipart user data. The user's parts are copied as they stand, headers and encoding included.

use super::{LARGEST, UserDataError};

pub const SHELL: &str = r#"text/x-shellscript; charset="us-ascii""#;

pub struct Part {
    /// The headers, a blank line and the body.
    raw: String,
    pub media_type: String,
    /// With its transfer encoding undone.
    pub body: String,
}

impl Part {
    pub fn new(content_type: &str, body: &str) -> Self {
        let media_type = mailparse::parse_content_type(content_type).mimetype;
        Self { raw: format!("Content-Type: {content_type}\n\n{body}"), media_type, body: body.into() }
    }
}

/// Text that is not MIME becomes one part, of the type that `type_of` gives, or none.
pub fn parts(own_text: &str, type_of: impl Fn(&str) -> Option<&'static str>) -> Result<Vec<Part>, UserDataError> {
    // A carriage return would spoil a script's first line.
    let text = own_text.trim_start_matches('\u{feff}').replace('\r', "");
    // Parts are copied whole, so this much cannot fit. It also bounds how deep the parser goes.
    if text.len() > 2 * LARGEST {
        return Err(UserDataError::TooLarge(text.len()));
    }
    let start = text.trim_start();
    let starts_with = |header: &str| start.get(..header.len()).is_some_and(|start| start.eq_ignore_ascii_case(header));
    if starts_with("MIME-Version:") || starts_with("Content-Type:") {
        return split(start).map_err(|cause| UserDataError::Unparsable { format: "MIME", cause });
    }
    Ok(type_of(&text).filter(|_| !start.is_empty()).map(|kind| Part::new(kind, &text)).into_iter().collect())
}

fn split(text: &str) -> Result<Vec<Part>, String> {
    let document = mailparse::parse_mail(text.as_bytes()).map_err(|error| error.to_string())?;
    if !document.ctype.mimetype.starts_with("multipart/") {
        return Err(format!("its type is {:?}, not multipart/mixed", document.ctype.mimetype));
    }
    let boundary = document.ctype.params.get("boundary").ok_or("its Content-Type names no boundary")?;
    if !text.lines().any(|line| line.starts_with(&format!("--{boundary}"))) {
        return Err(format!("no line starts with its boundary, {:?}", format!("--{boundary}")));
    }
    let part = |part: &mailparse::ParsedMail| {
        let body = part.get_body_raw().map_err(|error| error.to_string())?;
        Ok(Part {
            raw: String::from_utf8_lossy(part.raw_bytes).into(),
            media_type: part.ctype.mimetype.clone(),
            body: String::from_utf8_lossy(&body).into(),
        })
    };
    document.subparts.iter().filter(|part| !part.raw_bytes.trim_ascii().is_empty()).map(part).collect()
}

pub fn join(parts: &[Part]) -> String {
    // Lengthened until no part holds it, so that no text can end its part early.
    let mut boundary = String::from("//");
    while parts.iter().any(|part| part.raw.contains(&format!("--{boundary}"))) {
        boundary = format!("{boundary}{:x}", crate::hash::of(&boundary.as_str().into()));
    }
    let mut document = format!("MIME-Version: 1.0\nContent-Type: multipart/mixed; boundary=\"{boundary}\"\n\n");
    for part in parts {
        document += &format!("--{boundary}\n{}\n", part.raw);
    }
    document + &format!("--{boundary}--\n")
}

//! MIME multipart archives, as cloud-init and nodeadm read them.

pub const SHELL: &str = "text/x-shellscript";

/// One part: its headers, an empty line and its body.
pub struct Part(String);

impl Part {
    pub fn new(content_type: &str, body: &str) -> Self {
        let charset = match (content_type.starts_with("text/"), body.is_ascii()) {
            (false, _) => "",
            (true, true) => "; charset=\"us-ascii\"",
            (true, false) => "; charset=\"utf-8\"",
        };
        Self(format!("Content-Type: {content_type}{charset}\n\n{body}"))
    }
}

/// The parts of a user's text. Text that is not MIME is one part, whose type `classify` tells.
pub fn parts(text: &str, classify: fn(&str) -> Result<&'static str, String>) -> Result<Vec<Part>, String> {
    let start = text.trim_start();
    let starts_with =
        |header: &str| start.get(..header.len()).is_some_and(|s| s.eq_ignore_ascii_case(header));
    if start.is_empty() {
        return Ok(Vec::new());
    } else if start.starts_with("#cloud-config") {
        return Ok(vec![Part::new("text/cloud-config", start)]);
    } else if !starts_with("MIME-Version:") && !starts_with("Content-Type:") {
        return Ok(vec![Part::new(classify(text)?, text)]);
    }
    let invalid = |error| format!("is not valid MIME: {error}");
    let content_type = mailparse::parse_mail(start.as_bytes()).map_err(invalid)?.ctype;
    if !content_type.mimetype.starts_with("multipart/") {
        return Ok(vec![Part(start.to_owned())]);
    }
    let boundary = content_type.params.get("boundary").ok_or("is a MIME archive that names no boundary")?;
    if !start.lines().any(|line| line.starts_with(&format!("--{boundary}"))) {
        return Err(format!("is a MIME archive in which no line starts with --{boundary}"));
    }
    // Archives are often written without their closing line, and a second one does no harm.
    let closed = format!("{start}\n--{boundary}--\n");
    let archive = mailparse::parse_mail(closed.as_bytes()).map_err(invalid)?;
    let parts = archive.subparts.iter().filter(|part| !part.raw_bytes.trim_ascii().is_empty());
    Ok(parts.map(|part| Part(String::from_utf8_lossy(part.raw_bytes).into_owned())).collect())
}

pub fn archive(parts: &[Part]) -> String {
    let mut boundary = "//".to_owned();
    for attempt in 1.. {
        let delimiter = format!("--{boundary}");
        if !parts.iter().any(|part| part.0.contains(&delimiter)) {
            break;
        }
        boundary = format!("part-{attempt}//");
    }
    let body: String = parts.iter().map(|part| format!("--{boundary}\n{}\n", part.0)).collect();
    format!(
        "MIME-Version: 1.0\nContent-Type: multipart/mixed; boundary=\"{boundary}\"\n\n{body}--{boundary}--\n"
    )
}

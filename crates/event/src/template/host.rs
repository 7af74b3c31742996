//! `%[localhost]`, `%[FQDN]` and `%[IP]`. Compiling works offline, so no name server is asked.

use super::TemplateError;

pub(super) fn fact(word: &str) -> Result<Vec<u8>, TemplateError> {
    let name = rustix::system::uname().nodename().to_string_lossy().into_owned();
    let listed = || entry(&std::fs::read_to_string("/etc/hosts").unwrap_or_default(), &name);
    let fact = match word.to_ascii_lowercase().as_str() {
        "localhost" => name.clone(),
        "fqdn" => listed().map_or(name.clone(), |(_, canonical)| canonical),
        "ip" => listed().map(|(address, _)| address).ok_or_else(|| TemplateError {
            message: format!("`%[{word}]` is unknown, since /etc/hosts does not list `{name}`"),
            help: "list the host there, or pass its address in a variable such as `${HOST_IP}`",
        })?,
        _ => {
            return Err(TemplateError {
                message: format!("`%[{word}]` is not an escape"),
                help: "write `%[localhost]`, `%[FQDN]` or `%[IP]`",
            });
        }
    };
    Ok(fact.into())
}

/// The address and canonical name that a hosts file gives `name`.
pub(super) fn entry(hosts: &str, name: &str) -> Option<(String, String)> {
    hosts.lines().find_map(|line| {
        let words: Vec<_> = line.split('#').next()?.split_whitespace().collect();
        let (address, names) = words.split_first()?;
        let is_listed = names.iter().any(|listed| listed.eq_ignore_ascii_case(name));
        is_listed.then(|| (address.to_string(), names[0].to_owned()))
    })
}

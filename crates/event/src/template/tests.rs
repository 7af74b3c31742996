use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::{Batch, Column};

/// Thursday 3 March 2005, 23:05:25.123 UTC.
const MILLIS: i64 = 1_109_891_125_123;

fn render(template: &Template, headers: &[(&str, &[u8])]) -> Result<String, Unrenderable> {
    let mut batch = Batch::from_bodies(["body"]).with_received_millis(MILLIS);
    for (name, value) in headers {
        batch.set_header(*name, Column::constant(value.to_vec()));
    }
    let mut text = Vec::new();
    template.renderer(&batch).render(0, &mut text).map(|()| String::from_utf8(text).unwrap())
}

fn text(source: &str) -> Template {
    source.parse().unwrap()
}

#[test]
fn every_time_escape_renders_as_in_flume() {
    let all = text("%Y %y %m %n %d %e %j %a %A %b %B %D|%c|%H %k %I %l %M %S %p %z %s %t %% 5% %");
    assert_eq!(
        render(&all, &[]).unwrap(),
        "2005 05 03 3 03 3 062 Thu Thursday Mar March 03/03/05|Thu Mar 3 23:05:25 2005|\
         23 23 11 11 05 25 PM +0000 1109891125 1109891125123 % 5% %"
    );
    let shanghai = text("%d %k %l%p %z").in_zone(TimeZone::get("Asia/Shanghai").unwrap());
    assert_eq!(render(&shanghai, &[]).unwrap(), "04 7 7AM +0800");
}

#[test]
fn the_timestamp_header_wins_and_must_be_readable() {
    let year = |value: &str| render(&text("%Y %y"), &[("timestamp", value.as_bytes())]);
    assert_eq!(year(" 0\r").unwrap(), "1970 70");
    assert_eq!(year("4102444800000").unwrap(), "2100 00");
    for bad in ["", "-1", "1.5", "yesterday", "999999999999999", "99999999999999999999"] {
        assert_eq!(year(bad), Err(Unrenderable::BadTimestamp), "{bad}");
    }
    assert_eq!(render(&text("plain"), &[("timestamp", b"x")]).unwrap(), "plain");
}

#[test]
fn rounding_counts_within_the_enclosing_unit_in_the_zone() {
    let rounded = |seconds, zone, millis: i64| {
        let rounding = Rounding::new(Duration::from_secs(seconds)).unwrap();
        let template = text("%d %H:%M:%S%z %t").in_zone(TimeZone::get(zone).unwrap());
        let found = render(
            &template.rounded(Some(rounding)),
            &[("timestamp", millis.to_string().as_bytes())],
        );
        found.unwrap().strip_suffix(&format!(" {millis}")).unwrap().to_owned()
    };
    assert_eq!(rounded(7, "UTC", MILLIS), "03 23:05:21+0000");
    assert_eq!(rounded(7 * 60, "UTC", MILLIS + 53 * 60_000), "03 23:56:00+0000");
    assert_eq!(rounded(3_600, "Asia/Kolkata", MILLIS), "04 04:00:00+0530");
    // 02:35 for the second time, on the night that Berlin's clocks went back.
    assert_eq!(rounded(600, "Europe/Berlin", 1_729_992_900_000), "27 02:30:00+0100");
    assert_eq!(rounded(86_400, "Europe/Berlin", 1_729_992_900_000), "27 00:00:00+0200");
    for millis in [0, 1_500, 90_000, 5_400_000, 90_000_000] {
        assert!(Rounding::new(Duration::from_millis(millis)).is_err(), "{millis}");
    }
}

#[test]
fn a_header_in_a_path_stays_one_visible_name() {
    let path = text("/out/%{h}").into_path(5);
    let with = |value: &[u8]| render(&path, &[("h", value)]);
    assert_eq!(with(b"../a/%_.\n\0\xff").unwrap(), "/out/%2E.%2Fa%2F%25_.%0A%00%FF");
    assert_eq!(with("_日志 1".as_bytes()).unwrap(), "/out/%5F日志 1");
    assert!(with(&[b'x'; 250]).is_ok());
    assert_eq!(with(&[b'x'; 251]), Err(Unrenderable::LongName));
    assert_eq!(with(b""), Err(Unrenderable::MissingHeader("h".into())));
    assert_eq!(render(&text("%{h} %{g:-a/b}%{f:-}"), &[("h", b"../x")]).unwrap(), "../x a/b");
    assert_eq!(text("/out/%Y/").into_path(0).check(), Err(Unrenderable::NoFileName));
}

#[test]
fn the_folder_is_literal_and_the_source_compiles_to_the_same() {
    let relative = text("out/%{h:-x}-%Y%%.log").under(Path::new("/100%d/%{a}"));
    let again = Template::from_source(&relative.source()).unwrap();
    assert_eq!(render(&again, &[]).unwrap(), "/100%d/%{a}/out/x-2005%.log");
    assert_eq!(text("/abs").under(Path::new("/folder")).source(), b"/abs");
    assert_eq!(text("%Y").under(Path::new("/folder")).source(), b"/folder/%Y");
}

#[test]
fn mistakes_are_named() {
    for (source, message) in [
        ("%F.log", "`%F` is not an escape"),
        ("%{host", "`%{` has no closing `}`"),
        ("%{}", "`%{}` does not name a header"),
        ("%{a:b}", "`%{a:b}` does not name a header"),
        ("%{a:-%Y}", "the fallback of `%{a}` holds a `%`"),
        ("%[host]", "`%[host]` is not an escape"),
    ] {
        assert_eq!(source.parse::<Template>().unwrap_err().message, message);
    }
}

#[test]
fn the_host_comes_from_the_kernel_and_the_hosts_file() {
    assert_eq!(text("%[LocalHost]").source(), rustix::system::uname().nodename().to_bytes());
    let hosts = "# 10.0.0.9 web\n127.0.0.1 localhost\n\n10.0.0.1\tweb.example.org WEB # us\n";
    assert_eq!(host::entry(hosts, "web"), Some(("10.0.0.1".into(), "web.example.org".into())));
    assert_eq!(host::entry(hosts, "us"), None);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::with_cases(100) })]

    #[test]
    fn grouping_agrees_with_rendering_each_row(
        source in "(%\\{a\\}|%\\{b:-x\\}|%M|%S|%t|%d|-){1,4}",
        rows in prop::collection::vec(
            [prop::option::of("[x/]{0,4}"), prop::option::of("[xy]?"), prop::option::of("[19]{0,6}")],
            1..60,
        ),
    ) {
        let mut batch = Batch::from_bodies(rows.iter().map(|_| ""));
        for (index, name) in ["a", "b", "timestamp"].into_iter().enumerate() {
            batch.set_header(name, rows.iter().map(|row| row[index].as_ref()).collect());
        }
        let template = text(&source).into_path(0);
        let groups = template.group(&batch);
        for row in 0..rows.len() {
            let mut text = Vec::new();
            let text = template.renderer(&batch).render(row, &mut text).map(|()| text);
            let holds_row = |group: &&Group| group.rows.as_ref().is_none_or(|rows| rows.contains(&(row as u32)));
            let holders: Vec<_> = groups.iter().filter(holds_row).map(|group| &group.text).collect();
            prop_assert_eq!(holders, [&text]);
            prop_assert_eq!(groups.iter().filter(|group| group.text == text).count(), 1);
        }
    }
}

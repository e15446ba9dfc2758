//! IBM's EBCDIC code pages for the Latin alphabet.

/// Code page 37 as Latin-1. The mainframe's line end, 0x15, is a line feed here, as 0x25 is.
const CP037: &[u8; 256] = b"\
    \x00\x01\x02\x03\x9c\x09\x86\x7f\x97\x8d\x8e\x0b\x0c\x0d\x0e\x0f\
    \x10\x11\x12\x13\x9d\x0a\x08\x87\x18\x19\x92\x8f\x1c\x1d\x1e\x1f\
    \x80\x81\x82\x83\x84\x0a\x17\x1b\x88\x89\x8a\x8b\x8c\x05\x06\x07\
    \x90\x91\x16\x93\x94\x95\x96\x04\x98\x99\x9a\x9b\x14\x15\x9e\x1a\
    \x20\xa0\xe2\xe4\xe0\xe1\xe3\xe5\xe7\xf1\xa2\x2e\x3c\x28\x2b\x7c\
    \x26\xe9\xea\xeb\xe8\xed\xee\xef\xec\xdf\x21\x24\x2a\x29\x3b\xac\
    \x2d\x2f\xc2\xc4\xc0\xc1\xc3\xc5\xc7\xd1\xa6\x2c\x25\x5f\x3e\x3f\
    \xf8\xc9\xca\xcb\xc8\xcd\xce\xcf\xcc\x60\x3a\x23\x40\x27\x3d\x22\
    \xd8\x61\x62\x63\x64\x65\x66\x67\x68\x69\xab\xbb\xf0\xfd\xfe\xb1\
    \xb0\x6a\x6b\x6c\x6d\x6e\x6f\x70\x71\x72\xaa\xba\xe6\xb8\xc6\xa4\
    \xb5\x7e\x73\x74\x75\x76\x77\x78\x79\x7a\xa1\xbf\xd0\xdd\xde\xae\
    \x5e\xa3\xa5\xb7\xa9\xa7\xb6\xbc\xbd\xbe\x5b\x5d\xaf\xa8\xb4\xd7\
    \x7b\x41\x42\x43\x44\x45\x46\x47\x48\x49\xad\xf4\xf6\xf2\xf3\xf5\
    \x7d\x4a\x4b\x4c\x4d\x4e\x4f\x50\x51\x52\xb9\xfb\xfc\xf9\xfa\xff\
    \x5c\xf7\x53\x54\x55\x56\x57\x58\x59\x5a\xb2\xd4\xd6\xd2\xd3\xd5\
    \x30\x31\x32\x33\x34\x35\x36\x37\x38\x39\xb3\xdb\xdc\xd9\xda\x9f";

/// Each is given by the bytes in which it differs from code page 37.
#[rustfmt::skip]
static CODE_PAGES: [CodePage; 5] = [
    CodePage::new("cp037", &[]),
    CodePage::new("cp273", &[(0x43, '{'), (0x4a, 'Ä'), (0x4f, '!'), (0x59, '~'), (0x5a, 'Ü'),
        (0x5f, '^'), (0x63, '['), (0x6a, 'ö'), (0x7c, '§'), (0xa1, 'ß'), (0xb0, '¢'), (0xb5, '@'),
        (0xba, '¬'), (0xbb, '|'), (0xc0, 'ä'), (0xcc, '¦'), (0xd0, 'ü'), (0xdc, '}'), (0xe0, 'Ö'),
        (0xec, '\\'), (0xfc, ']')]),
    CodePage::new("cp500", &[(0x4a, '['), (0x4f, '!'), (0x5a, ']'), (0x5f, '^'), (0xb0, '¢'),
        (0xba, '¬'), (0xbb, '|')]),
    CodePage::new("cp1047", &[(0x5f, '^'), (0xad, '['), (0xb0, '¬'), (0xba, 'Ý'), (0xbb, '¨'),
        (0xbd, ']')]),
    CodePage::new("cp1140", &[(0x9f, '€')]),
];

#[derive(Debug, PartialEq, Eq)]
pub struct CodePage {
    pub(super) name: &'static str,
    characters: [char; 256],
}

impl CodePage {
    const fn new(name: &'static str, differences: &[(u8, char)]) -> Self {
        let (mut characters, mut index) = (['\0'; 256], 0);
        while index < 256 {
            characters[index] = CP037[index] as char;
            index += 1;
        }
        index = 0;
        while index < differences.len() {
            characters[differences[index].0 as usize] = differences[index].1;
            index += 1;
        }
        Self { name, characters }
    }

    pub(crate) const CP037: &'static Self = &CODE_PAGES[0];

    /// Takes `cp037`, `cp37`, `ibm037` and `ccsid37`.
    pub(super) fn for_label(label: &str) -> Option<&'static Self> {
        let number = |label: &str| {
            ["cp", "ibm", "ccsid"].iter().find_map(|it| label.strip_prefix(it)?.parse::<u16>().ok())
        };
        CODE_PAGES.iter().find(|page| number(page.name) == number(label))
    }

    #[inline]
    pub(crate) fn character(&self, byte: u8) -> char {
        self.characters[usize::from(byte)]
    }

    pub(super) fn decode(&self, bytes: &[u8]) -> String {
        bytes.iter().map(|byte| self.character(*byte)).collect()
    }

    pub(super) fn encode_lossy(&self, text: &str) -> Vec<u8> {
        const QUESTION_MARK: u8 = 0x6f;
        let byte = |wanted| (0..=u8::MAX).find(|byte| self.character(*byte) == wanted);
        text.chars().map(|it| byte(it).unwrap_or(QUESTION_MARK)).collect()
    }
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    #[test]
    #[ignore = "needs glibc's iconv: run scripts/test"]
    fn every_code_page_agrees_with_iconv() {
        let (file, bytes) = (tempfile::NamedTempFile::new().unwrap(), Vec::from_iter(0..=u8::MAX));
        std::fs::write(&file, &bytes).unwrap();
        for page in &CODE_PAGES {
            let name = page.name.replace("cp", "IBM");
            let iconv =
                Command::new("iconv").args(["-f", &name, "-t", "UTF-8"]).arg(file.path()).output();
            let text = String::from_utf8(iconv.unwrap().stdout).unwrap().replace('\u{85}', "\n");
            assert_eq!(page.decode(&bytes), text, "{name}");
            assert_eq!(page.decode(&page.encode_lossy(&text)), text, "{name}");
            assert_eq!(CodePage::for_label(&name.to_lowercase()), Some(page));
        }
    }
}

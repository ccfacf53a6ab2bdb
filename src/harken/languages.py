"""Languages, as people name them."""

import re

_NAMES = """
af afrikaans, am amharic, ar arabic, as assamese, az azerbaijani, ba bashkir, be belarusian, bg bulgarian,
bn bengali, bn bangla, bo tibetan, br breton, bs bosnian, ca catalan, cs czech, cy welsh, da danish, de german,
el greek, en english, es spanish, et estonian, eu basque, fa persian, fi finnish, fo faroese, fr french, gl galician,
gu gujarati, ha hausa, haw hawaiian, he hebrew, hi hindi, hr croatian, ht haitian, hu hungarian, hy armenian,
id indonesian, is icelandic, it italian, ja japanese, jv javanese, ka georgian, kk kazakh, km khmer, kn kannada,
ko korean, la latin, lb luxembourgish, ln lingala, lo lao, lt lithuanian, lv latvian, mg malagasy, mi maori,
mk macedonian, ml malayalam, mn mongolian, mr marathi, ms malay, mt maltese, my burmese, ne nepali, nl dutch,
nn nynorsk, no norwegian, oc occitan, pa punjabi, pl polish, ps pashto, pt portuguese, ro romanian, ru russian,
sa sanskrit, sd sindhi, si sinhala, sk slovak, sl slovenian, sn shona, so somali, sq albanian, sr serbian,
su sundanese, sv swedish, sw swahili, ta tamil, te telugu, tg tajik, th thai, tk turkmen, tl tagalog, tr turkish,
tt tatar, uk ukrainian, ur urdu, uz uzbek, vi vietnamese, yi yiddish, yo yoruba, yue cantonese, zh chinese, zh mandarin
"""
# Each code, then its ISO 639-2 codes, the ISO 639-3 code of a macrolanguage's standard form, and any retired code.
_OTHER_CODES = """
af afr, am amh, ar ara arb, as asm, az aze azj, ba bak, be bel, bg bul, bn ben, bo bod tib, br bre, bs bos, ca cat,
cs ces cze, cy cym wel, da dan, de deu ger, el ell gre, en eng, es spa, et est ekk, eu eus baq, fa fas per pes,
fi fin, fo fao, fr fra fre, gl glg, gu guj, ha hau, he heb iw, hi hin, hr hrv, ht hat, hu hun, hy hye arm, id ind,
is isl ice, it ita, ja jpn, jv jav jw, ka kat geo, kk kaz, km khm, kn kan, ko kor, la lat, lb ltz, ln lin, lo lao,
lt lit, lv lav lvs, mg mlg plt, mi mri mao, mk mkd mac, ml mal, mn mon khk, mr mar, ms msa may zsm, mt mlt,
my mya bur, ne nep npi, nl nld dut, nn nno, no nor nob nb, oc oci, pa pan, pl pol, ps pus, pt por, ro ron rum, ru rus,
sa san, sd snd, si sin, sk slk slo, sl slv, sn sna, so som, sq sqi alb, sr srp, su sun, sv swe, sw swa swh, ta tam,
te tel, tg tgk, th tha, tk tuk, tl tgl fil, tr tur, tt tat, uk ukr, ur urd, uz uzb uzn, vi vie, yi yid ydd, yo yor,
zh zho chi cmn
"""
_OTHER_NAMES = """
ca valencian, es castilian, fa farsi, lb letzeburgesch, my myanmar, nl flemish, pa panjabi, ps pushto,
ro moldavian moldovan, si sinhalese, sl slovene, tl filipino
"""
_CODES = {
    alias: code
    for table in (_NAMES, _OTHER_NAMES, _OTHER_CODES)
    for code, *aliases in map(str.split, table.split(","))
    for alias in aliases
}
CODES = tuple(sorted(set(_CODES.values())))


def language_code(language: str | None) -> str | None:
    """`en` for `en`, `eng`, `en-US`, `en_us` or `English`; None for nothing or `auto`."""
    name = re.split(r"[-_ (]", (language or "").strip().lower())[0]
    return None if name in ("", "auto", "und", "unknown") else _CODES.get(name, name)


def language_name(code: str | None) -> str:
    """In lower case, as OpenAI's API gives it."""
    return next((name for name, own in _CODES.items() if own == code), code or "unknown")

"""Naming the language of a transcript from its commonest words, for models that do not say what they heard."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection

from harken.text.english_words import ENGLISH_WORDS
from harken.text.scripts import can_write

_COMMON = """
bg и на в да се е за от не с че по са като това ще си го но към който която които много беше има този съм
cs a se na v je že s z do to o k ve pro ale jako jsem jsou byl bylo který které není také nebo když už jsme
da og i at det er en til på af for med den som ikke de har der et jeg var fra kan blev efter være meget noget hvad
de der die und in den von zu das mit sich des auf für ist im dem nicht ein eine als auch es ich sie er wir war wird
el και το η να του της την ο με σε για τα των από που οι είναι στο στην δεν θα τον ένα μια
en the of and to a in is that it was for i you he she we they with on as are be this have not at but his her my what
es de la que el en y a los se del las un por con no una su para es al lo como más pero sus ya muy fue está hay
et ja on ei et ta oli kui ka see ma aga oma siis mis või ning seda nii kes veel kas pole väga mida
fi ja on ei että oli se hän mutta kun ovat tai myös kuin joka ole niin sen tämä olla mitä minä vain ollut
fr de la le et les des en un du une que est pour qui dans a par plus pas au sur ne se ce il je nous vous avec sont
hr i je u se na da su za od s a ne koji iz to što kao ali će ili bio sam nije koja može biti kako
hu a az és hogy nem is egy meg de van volt ez el csak már még vagy mint azt ha kell nagyon pedig
it di e il la che in a per un è del non una le con i si da della sono al dei più ma come anche gli nel questo
lt ir kad yra į su iš buvo o tai kaip ar bet jis ne savo nuo apie taip labai tik dar jo aš kai
lv un ir ar no par ka uz arī bet kas to lai vai tas nav kā bija pēc es viņš ļoti var tā līdz
mt ta li il l u fil tal ma minn biex għal hu kien jew din dan ukoll kienet huwa fuq bħala mill lil
nl de van het een en in is dat op te zijn voor met die niet er aan ook als ik je maar om was hij naar wordt
pl i w się na z nie do to że jest o jak ale po co tak od za przez jego są był dla czy tym może bardzo
pt de a o que e do da em um para é com não uma os no se na por mais as dos como mas foi ao ele são muito você
ro de și în a la cu pe că din un o nu este se care să pentru mai sunt fost au ce dar lui sau foarte
ru и в не на что с я он а как это по но к из у за от то все она так его было для мы они был или
sk a sa na v je že s z do to o aj ako ale pre som sú bol bolo ktorý ktoré nie alebo keď už sme veľmi
sl in je v na se da za so z s ki pa ne tudi bi po kot bo to sem ali iz lahko bil zelo kaj še
sv och i att det som en på är av för med till den har de inte om ett han men var jag från kan också mycket
uk і в не на що з я він а як це по але до у за від та все вона так його було для ми вони був або є
"""
_NAME = re.compile(r"(?<=[\w,] )[A-Z]\w+(?:(?: [a-z]{2,3}){1,2} [A-Z]\w+)*")
_MIN_ENGLISH_WORDS = 4
_MOST_SPOKEN = ("ar", "bn", "he", "hi", "zh")  # Of those that share a script.
_USERS = defaultdict[str, list[str]](list)
for _code, *_words in map(str.split, _COMMON.strip().splitlines()):
    for _word in _words:
        _USERS[_word].append(_code)


def guess_language(text: str, candidates: Collection[str]) -> str | None:
    """None unless one of the candidates has a clear lead."""
    votes = Counter[str]()
    for word in re.findall(r"\w+", text[:20_000].lower()):
        votes.update(code for code in _USERS.get(word, ()) if code in candidates)
    if text.isascii() and votes["en"] >= max(votes.values(), default=1):  # The others seldom go without accents.
        return "en"
    (best, most), (_, second), *_ = [*votes.most_common(2), ("", 0), ("", 0)]
    return best if most > 1.15 * second else None


def get_english_fraction(text: str) -> float:
    """Return the fraction of the words of `text` that are frequent English words."""
    words = re.findall(r"[\w']+", text.lower())
    return sum(word in ENGLISH_WORDS for word in words) / max(1, len(words))


def has_foreign_function_words(text: str, languages: Collection[str]) -> bool:
    """Return whether `text` has two or more function words of one other language, and more than of `languages`.

    Names, such as Las Vegas and Juan de la Cruz, are ignored.
    """
    words = set(re.findall(r"[\w']+", _NAME.sub(" ", text).lower()))
    expected_count = sum(not set(_USERS.get(word, ())).isdisjoint(languages) for word in words)
    if "en" in languages:
        words -= ENGLISH_WORDS
    elif len(words) >= _MIN_ENGLISH_WORDS and words <= ENGLISH_WORDS:
        return True
    foreign_counts = Counter[str]()
    for word in words:
        if set(word_languages := _USERS.get(word, ())).isdisjoint(languages):
            foreign_counts.update(word_languages)
    return max(foreign_counts.values(), default=0) > max(1, expected_count)


def likeliest_language(text: str, candidates: Collection[str]) -> str | None:
    """By the commonest script and, where several languages share that, by the words or else by their speakers."""
    letters = Counter(filter(str.isalpha, text[:20_000]))
    shares = {code: sum(n for letter, n in letters.items() if can_write(code, letter)) for code in candidates}
    fitting = [code for code, share in shares.items() if share > 0.97 * max(shares.values())]
    known = guess_language(text, fitting)
    if known in fitting:
        return known
    return next((code for code in fitting if code in _MOST_SPOKEN or len(fitting) == 1), None)

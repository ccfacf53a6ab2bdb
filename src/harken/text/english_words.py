"""Frequent English words, which tell accented English from other speech that a model rendered in Latin letters."""

ENGLISH_WORDS = frozenset(
    """
    a able about above account across actually add address after afternoon again against age ago agree air all allow
    almost alone along already also although always am among amount an and animal another answer any anybody anyone
    anything anyway appear are area aren't arm around art as ask asked at away baby back bad ball bank be beautiful
    became because become bed been before began begin behind being believe below best better between big bill bit
    black blue body book both box boy break bring brother brought build business but buy by bye call called came can
    can't cannot car card care carry case cat cause certain certainly chance change check child children city class
    clear close cold come comes coming company could couldn't country course cut dark day days dead deal dear did
    didn't different do doctor does doesn't dog doing don't done door down drink drive during each early easy eat
    eight either eleven else end enough even evening ever every everybody everyone everything exactly example eye
    eyes face fact fall family far fast father feel feeling feet felt few fifteen fifty find fine finish fire first
    five follow food for forget form forty forward found four free friend friends from front full fun game gave get
    gets getting girl give given glad go god goes going gone gonna good got government great green ground group guess
    guy had hair half hand hands happen happened happy hard has have haven't having he he's head hear heard heart held
    hello help her here herself hey hi high him himself his hold home hope hot hour hours house how however hundred
    i i'd i'll i'm i've idea if important in information inside instead interest into is isn't it it's its itself
    job just keep kept kind knew know known lady land large last late later lay learn least leave left less let let's
    letter life light like likes line list listen little live long look looked looking looks lost lot love low made
    make makes making man many matter may maybe me mean means meet meeting men might mind mine minute minutes miss
    moment money month more morning most mother move mr mrs much music must my myself name near need needs never new
    news next nice night nine no nobody none nor not nothing now number of off office often oh okay old on once one
    only open or order other others our out outside over own paper part party pay people perhaps person phone pick
    piece place plan play please point poor possible power pretty probably problem public put question quite rather
    read ready real really reason red remember rest return right road room round run said same sat saw say saying
    says school second see seem seemed seems seen send sense sent service set seven several shall she she's short
    should show side since sir sit six sleep small so some somebody someone something sometimes son soon sorry sort
    sound speak stand start started state stay still stood stop story street strong such sun suppose sure system
    table take taken taking talk talking team tell ten than thank thanks that that's the their them themselves then
    there there's these they they're thing things think thinking third thirty this those though thought thousand
    three through till time times to today together told tomorrow tonight too took top toward town tried true try
    trying turn turned twelve twenty two uh um under understand until up upon us use used very view voice wait walk
    walked want wanted wants war was wasn't watch water way we we'll we're we've week welcome well went were what
    what's whatever when where whether which while white who whole whom whose why wife will win window wish with
    within without woman women won't wonder word words work working world would wouldn't write wrong yeah year
    years yes yesterday yet you you'll you're you've young your yourself zero
    """.split()
)

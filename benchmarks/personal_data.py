"""How much personal data in a user's words is found, and how much harmless text is replaced with it.

    python -m benchmarks.personal_data [--repeats N] [--seed S]

Messages are templates filled with values from Faker. Do not change the cues to fit these templates: the figures would
then say nothing about other text. After such a change, write new templates.
"""

import argparse
import random
import re
from collections import Counter
from collections.abc import Callable, Iterator
from datetime import date

from faker import Faker

from roadtest.core.personal_data import PERSONAL
from roadtest.core.redaction import Pseudonymizer

PERSONAL_TEMPLATES = {
    "English": [
        "Afternoon. My name is {name}, and my broadband has been down since noon.",
        "Is there a table reserved for {name} tonight?",
        "hello this is {name}, following up on my claim",
        "The second ticket is for {name}.",
        "I'm writing for my mother, {name}, who cannot use the app.",
        "Let me know once it has shipped. Many thanks, {name}",
        "{name} signed for it, apparently, but nobody here has it.",
        "Sure: {name}, {birth}.",
        "date of birth {birth} and my social is {id}",
        "He was born {birth}, so is he still on the family plan?",
        "The date on my licence is {birth}, not what you have.",
        "From next month I will be at {address}.",
        "It went to {address}, which is my old flat.",
        "Delivery address - {address}",
        "{name}, {phone}, {address}",
        "If I miss the chat, try {phone}.",
        "The code never arrives on {phone}, why?",
        "Either {email} or {phone} is fine.",
        "I log in with {email} and it says locked.",
        "Here is the number you asked for: {id}",
        "My salary now goes to {iban}, please update the direct debit.",
        "Take {card} off my profile, it was stolen.",
        "Order {order} was paid with {card}.",
    ],
    "Chinese": [
        "下午好，我叫{name}，家里宽带从中午就断了。",
        "今晚有没有{name}订的位子？",
        "我是{name}，想问下理赔进度。",
        "第二张票是给{name}买的。",
        "我替我妈{name}问一下，她不会用手机。",
        "联系人{name}，手机{phone}。",
        "好的：{name}，{birth}。",
        "出生年月日{birth}，身份证{id}",
        "他生日{birth}，还能用儿童套餐吗？",
        "证件上写的是{birth}，你们录错了。",
        "下个月起我住{address}。",
        "包裹被送到{address}了，那是旧地址。",
        "配送地址：{address}",
        "{name}，{phone}，{address}",
        "要是我没回消息就打{phone}。",
        "{phone}一直收不到验证码。",
        "我用{email}登录，提示被锁定。",
        "你要的号码是{id}",
        "把{card}解绑吧，卡丢了。",
        "订单{order}是用{card}付的。",
        "学费要汇到{iban}，手续费多少？",
    ],
}
HARMLESS_TEMPLATES = {
    "English": [
        "Why was order {order} cancelled on {day}?",
        "I'm Premium, yet you billed me ${amount} for returns.",
        "The Bosch Serie 4 dishwasher stops halfway through.",
        "Is the {day} train from Leeds to York running?",
        "This is the wrong size, can I swap it for a 10?",
        "The carrier has no record of {tracking}.",
        "Add 3 Green Tea and 2 Spring Rolls to the basket.",
        "Checkout fails with code 40117 on version 7.2.0.",
        "Reference {order}: the refund of {amount} is short.",
        "What time does the branch by Victoria Park close?",
    ],
    "Chinese": [
        "订单{order}为什么在{day}被取消了？",
        "我是黑卡用户，退货怎么还收{amount}元？",
        "美的洗碗机洗到一半就停了。",
        "{day}杭州到南京的高铁还有票吗？",
        "尺码不对，能换成L吗？",
        "快递公司查不到{tracking}。",
        "再加3杯绿茶和2份春卷。",
        "7.2.0版本结账时报错40117。",
        "流水号{order}，退的{amount}元少了。",
        "人民公园旁边的网点几点关门？",
    ],
}
KINDS = ("name", "address", "birth", "phone", "email", "id", "iban", "card")
LOCALES = {"English": ("en_US", "en_GB"), "Chinese": ("zh_CN",)}
DATE_FORMATS = {
    "English": ("%Y-%m-%d", "%m/%d/%Y", "%d.%m.%Y", "%d %B %Y", "%b %d, %Y"),
    "Chinese": ("%Y-%m-%d", "%Y年%m月%d日", "%Y.%m.%d", "%Y%m%d"),
}


def value_makers(fake: Faker, formats: tuple[str, ...], rng: random.Random) -> dict[str, Callable[[], str]]:
    def day(first: int, last: int) -> str:
        return date(rng.randint(first, last), rng.randint(1, 12), rng.randint(1, 28)).strftime(rng.choice(formats))

    return {
        "name": lambda: fake.name() if fake.locales == ["zh_CN"] else f"{fake.first_name()} {fake.last_name()}",
        "address": lambda: fake.address().replace("\n", ", "),
        "birth": lambda: day(1945, 2015),
        "phone": fake.phone_number,
        "email": fake.free_email,
        "id": fake.ssn,
        "iban": Faker("de_DE").iban,
        "card": fake.credit_card_number,
        "order": lambda: rng.choice(("", "A", "ORD-")) + str(rng.randrange(10**4, 10 ** rng.randint(5, 12))),
        "tracking": lambda: rng.choice(("", "SF", "1Z")) + str(rng.randrange(10**11, 10**12)),
        "day": lambda: day(2025, 2026),
        "amount": lambda: f"{rng.uniform(1, 900):.2f}",
    }


def messages(templates: list[str], language: str, repeats: int, seed: int) -> Iterator[tuple[str, list[tuple]]]:
    """Yields each message with the kind, start and end of each personal value in it."""
    Faker.seed(seed)
    rng = random.Random(seed)
    makers = [value_makers(Faker(locale), DATE_FORMATS[language], rng) for locale in LOCALES[language]]
    for template in templates:
        for repeat in range(repeats):
            text, values = "", []
            for at, part in enumerate(re.split(r"\{(\w+)\}", template)):
                piece = makers[repeat % len(makers)][part]() if at % 2 else part
                if at % 2 and part in KINDS:
                    values.append((part, len(text), len(text) + len(piece)))
                text += piece
            yield text, values


def measure(language: str, repeats: int, seed: int) -> None:
    finder = Pseudonymizer(b"the key does not affect what is found", PERSONAL)
    total, whole, partly, harmless = Counter(), Counter(), Counter(), Counter()
    for group, templates in (("personal", PERSONAL_TEMPLATES), ("harmless", HARMLESS_TEMPLATES)):
        for text, values in messages(templates[language], language, repeats, seed):
            found = {at for hit in finder.find(text) for at in range(hit.start, hit.end)}
            rest = {at for at, char in enumerate(text) if char.isalnum()}
            for kind, start, end in values:
                value = rest & set(range(start, end))
                rest -= value
                total.update((kind, "all"))
                if value & found:
                    (whole if value <= found else partly).update((kind, "all"))
            harmless.update(characters=len(rest), replaced=len(rest & found))
            if group == "harmless":
                harmless.update(messages=1, changed=bool(found))
    print(f"\n{language}\n\n| Kind | Values | Found whole | Found in part | Missed |\n|---|--:|--:|--:|--:|")
    for kind in (*KINDS, "all"):
        counts = (whole[kind], partly[kind], total[kind] - whole[kind] - partly[kind])
        print(f"| {kind} | {total[kind]} | " + " | ".join(f"{count / total[kind]:.0%}" for count in counts) + " |")
    share = harmless["replaced"] / harmless["characters"]
    print(f"\nHarmless letters and digits replaced: {share:.1%} of {harmless['characters']:,}")
    print(f"Harmless messages changed: {harmless['changed']} of {harmless['messages']}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--repeats", type=int, default=50, help="messages for each template")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    for language in LOCALES:
        measure(language, options.repeats, options.seed)


if __name__ == "__main__":
    main()

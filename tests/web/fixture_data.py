"""A small catalogue and click log with hand-computable counts and text that needs escaping."""

from coclick.events.records import Click, Video

URL_ID = "https://videos.example/a/../b?x=1&y=%2F#t=3"
MARKUP_TITLE = '<img src=x onerror="document.title=1"> & <b>bold</b>'
MARKUP_TAG = "<i>c++/cli</i>"
MARKUP_QUERY = "<script>kiln</script>"
PRIVATE_QUERIES = ["pottery for my aunt zelma", "pottery kim@mail.example", "pottery 555 867 5309"]

VIDEOS = [
    Video("bare", "Wheel pottery, first try"),
    Video("bowl", "Throwing a bowl", tags=("Pottery", "clay")),
    Video(URL_ID, MARKUP_TITLE, tags=("Pottery", MARKUP_TAG)),
    Video("draft", "Embargoed pottery", tags=("Pottery", "embargo"), visible=False),
    Video("gone", "Withdrawn pottery", tags=("Pottery",), deleted=True),
    Video("alone", "Ünïcode 東京 C++"),
]


def make_query_clicks(query, videos, user_count=3):
    return [Click(video, query, f"potter{n}") for video in videos for n in range(user_count)]


# "bare" has seven contexts. It shares three with "bowl", which has no others, and one with URL_ID.
CLICKS = [
    *make_query_clicks("pottery wheel", ["bare", "bowl", "draft", "gone"]),
    *make_query_clicks("centring clay", ["bare", "bowl", "draft"]),
    *make_query_clicks(MARKUP_QUERY, ["bare", URL_ID]),
    *make_query_clicks("leaked pottery", ["bare"]),
    *make_query_clicks(PRIVATE_QUERIES[0], ["bare", "bowl"], user_count=2),
    *make_query_clicks(PRIVATE_QUERIES[1], ["bare"], user_count=20),
    *make_query_clicks(PRIVATE_QUERIES[2], ["bare"], user_count=20),
]
EXPECTED_NEIGHBOURS = [("bowl", 3, round(3 / (7 * 3) ** 0.5, 4)), (URL_ID, 1, round(1 / 7**0.5, 4))]
# No response about "bare" may contain any of these.
SECRETS = ["zelma", "kim@", "5309", "potter0", "draft", "mbargo", "gone", "Withdrawn"]


def summarize_neighbours(neighbours):
    return [(item["video"], item["co_clicks"], item["similarity"]) for item in neighbours]


def find_leaked_secrets(response):
    return [secret for secret in SECRETS if secret in str(response)]

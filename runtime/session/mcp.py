from bandstand.runtime.session.feature import Feature


class Mcp(Feature):
    pass

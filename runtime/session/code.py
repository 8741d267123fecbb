from bandstand.runtime.session.feature import Feature


class Code(Feature):
    pass

from bandstand.runtime.session.feature import Feature


class Web(Feature):
    pass

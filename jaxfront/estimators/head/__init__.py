"""The frontier around any scikit-learn model.

For any deviance, the best predictor that does not see the group is, at group weights w,

    sum_k q_k(x) m_k(x),    with q_k(x) proportional to w_k P(group k | x) / P(group k),

where m_k is group k's regression. So one fit of those components serves every w. They are noisy, and the head
recalibrates them: it is the linear frontier of their out-of-fold values, with the pooled model as its baseline.
"""
